// Loading a model, and what it says about itself.

#include "ort/session.h"

#include <limits>

#include "ort/slot.h"

namespace tenon::ort {
namespace {

using Path = std::filesystem::path;

Logger logger_for(const Environment& environment, const Options& options) {
  const Logger& own = options.logger;
  Logger logger = own.function != nullptr ? own : environment.logger;
  logger.least = own.least < Severity::verbose ? environment.logger.least : own.least;
  logger.id = own.id.empty() ? environment.logger.id : own.id;
  return logger;
}

std::unique_ptr<LoadedModel> load_model(const Environment& environment, const ModelSource& source,
                                        const Options* given) {
  const Options defaults;
  const Options& options = given != nullptr ? *given : defaults;
  const auto stop_if_canceled = [&] {
    if (options.cancel.is_set) {
      throw LoadCanceled();
    }
  };
  stop_if_canceled();
  const Logger logger = logger_for(environment, options);
  Settings settings = options.settings;
  SessionOptions& own = settings.options;
  own.custom_operators = operators_of(options, logger);
  own.threads = options.has_own_threads ? own.threads : environment.shared.threads;
  if (!options.has_own_threads && environment.shared.flushes_denormals) {
    own.denormals = Denormals::flushed;
  }
  const auto trace =
      options.profile_prefix ? std::make_shared<Trace>(*options.profile_prefix) : nullptr;
  auto model =
      owned(LoadedModel{load(source, settings, trace.get()), {own.device, own.device_id}, trace});
  stop_if_canceled();
  for (const std::string& warning : model->session.info().warnings) {
    logger.log(Severity::warning, warning);
  }
  logger.log(Severity::info, fmt::format("Tenon runs the model on {}",
                                         own.device != DeviceKind::cpu ? "the GPU" : "the CPU"));
  return model;
}

std::unique_ptr<LoadedModel> load_file(const Environment& environment, const Path& path,
                                       const Options* options) {
  return load_model(environment, path, options);
}

std::unique_ptr<LoadedModel> load_bytes(const Environment& environment, const std::byte* bytes,
                                        size_t size, const Options* options) {
  return load_model(environment, listed(bytes, size), options);
}

/// The inputs, the optional inputs or the outputs.
using List = const std::vector<ValueInfo>& (Session::*)() const;

template <List list>
size_t count_of(const LoadedModel& model) {
  return (model.session.*list)().size();
}

template <List list>
std::unique_ptr<ValueInfo> type_at(const LoadedModel& model, size_t index) {
  require_index(index, count_of<list>(model));
  return owned((model.session.*list)()[index]);
}

template <List list>
char* name_at(const LoadedModel& model, size_t index, Allocator& allocator) {
  return allocate_text(allocator, type_at<list>(model, index)->name);
}

template <std::string ModelInfo::* field>
char* text_of(const ModelInfo& info, Allocator& allocator) {
  return allocate_text(allocator, info.*field);
}

char* look_up(const ModelInfo& info, Allocator& allocator, std::string_view key) {
  const auto found = info.metadata.find(std::string(key));
  return found == info.metadata.end() ? nullptr : allocate_text(allocator, found->second);
}

int64_t list_keys(const ModelInfo& info, Allocator& allocator, char**& list) {
  std::vector<std::string> keys;
  keys.reserve(info.metadata.size());
  for (const auto& [key, value] : info.metadata) {
    keys.push_back(key);
  }
  list = allocate_texts(allocator, keys);
  return std::ssize(keys);
}

Allocator* allocator_of(const LoadedModel& model, const MemoryInfo& memory) {
  if (memory.location.device != DeviceKind::cpu && memory.location != model.location) {
    fail(ErrorCode::invalid_argument, "the session does not run on GPU {}",
         memory.location.device_id);
  }
  return &allocator_for(memory);
}

char* end_profile(const LoadedModel& model, Allocator& allocator) {
  return allocate_text(allocator, model.trace ? model.trace->end().string() : "");
}

}  // namespace

Slots session_slots() {
  return {
      checked<load_file>("CreateSession"),
      checked<load_bytes>("CreateSessionFromArray"),
      checked("CreateSessionWithPrepackedWeightsContainer",
              [](const Environment& environment, const Path& path, const Options* options, void*) {
                return load_file(environment, path, options);
              }),
      checked("CreateSessionFromArrayWithPrepackedWeightsContainer",
              [](const Environment& environment, const std::byte* bytes, size_t size,
                 const Options* options,
                 void*) { return load_bytes(environment, bytes, size, options); }),
      releases<LoadedModel>("ReleaseSession"),

      checked<count_of<&Session::inputs>>("SessionGetInputCount"),
      checked<name_at<&Session::inputs>>("SessionGetInputName"),
      checked<type_at<&Session::inputs>>("SessionGetInputTypeInfo"),
      checked<count_of<&Session::outputs>>("SessionGetOutputCount"),
      checked<name_at<&Session::outputs>>("SessionGetOutputName"),
      checked<type_at<&Session::outputs>>("SessionGetOutputTypeInfo"),
      checked<count_of<&Session::optional_inputs>>("SessionGetOverridableInitializerCount"),
      checked<name_at<&Session::optional_inputs>>("SessionGetOverridableInitializerName"),
      checked<type_at<&Session::optional_inputs>>("SessionGetOverridableInitializerTypeInfo"),

      checked("SessionGetModelMetadata",
              [](const LoadedModel& model) { return owned(model.session.info()); }),
      checked<text_of<&ModelInfo::producer>>("ModelMetadataGetProducerName"),
      checked<text_of<&ModelInfo::graph_name>>("ModelMetadataGetGraphName"),
      checked<text_of<&ModelInfo::domain>>("ModelMetadataGetDomain"),
      checked<text_of<&ModelInfo::description>>("ModelMetadataGetDescription"),
      checked<text_of<&ModelInfo::graph_description>>("ModelMetadataGetGraphDescription"),
      checked("ModelMetadataGetVersion",
              [](const ModelInfo& info) {
                return info.version.value_or(std::numeric_limits<int64_t>::max());
              }),
      checked<look_up>("ModelMetadataLookupCustomMetadataMap"),
      checked<list_keys>("ModelMetadataGetCustomMetadataMapKeys"),
      releases<ModelInfo>("ReleaseModelMetadata"),

      checked<allocator_of>("CreateAllocator"),
      checked<end_profile>("SessionEndProfiling"),
      checked("SessionGetProfilingStartTimeNs",
              [](const LoadedModel& model) -> std::uint64_t {
                return model.trace ? model.trace->start_nanoseconds() : 0;
              }),
      accepted("SetEpDynamicOptions"),
      // A session drops its CUDA graphs by itself.
      accepted("SessionReleaseCapturedGraph"),
  };
}

}  // namespace tenon::ort
