// What ONNX Runtime's config entries and provider options mean here.

#include <array>
#include <bit>
#include <limits>

#include "base/error.h"
#include "base/os/files.h"
#include "base/text/number_text.h"
#include "tenon/convert.h"
#include "tenon/inspection.h"
#include "tenon/onnxruntime.h"

namespace tenon::ort {
namespace {

/// In the order of Precision.
constexpr std::array<std::string_view, 3> precision_names = {"as_stored", "float16", "bfloat16"};
/// ONNX Runtime's default for gpu_mem_limit.
constexpr std::uint64_t no_limit = std::numeric_limits<std::uint64_t>::max();

[[noreturn]] void reject_value(const Entries::value_type& entry, std::string_view demand) {
  fail(ErrorCode::invalid_argument, "{} is '{}'; it must be {}", entry.first, entry.second, demand);
}

template <typename Number>
Number number_in(const Entries::value_type& entry, Number least, std::string_view demand) {
  const std::string& text = entry.second;
  Number number = 0;
  const auto [end, error] = read_number(text, number);
  if (error != std::errc() || end != text.data() + text.size() || number < least) {
    reject_value(entry, demand);
  }
  return number;
}

bool switch_in(const Entries::value_type& entry) {
  std::string text = entry.second;
  for (char& letter : text) {
    letter = letter >= 'A' && letter <= 'Z' ? static_cast<char>(letter - 'A' + 'a') : letter;
  }
  if (text != "0" && text != "1" && text != "false" && text != "true") {
    reject_value(entry, "0 or 1");
  }
  return text == "1" || text == "true";
}

Precision precision_in(const Entries::value_type& entry) {
  const auto found = std::ranges::find(precision_names, entry.second);
  if (found == precision_names.end()) {
    reject_value(entry, R"("float16", "bfloat16" or "as_stored")");
  }
  return static_cast<Precision>(found - precision_names.begin());
}

struct Refusal {
  std::string_view key;
  std::string_view value;
  std::string_view reason;
};

constexpr auto refusals = std::to_array<Refusal>({
    {"session.save_model_format", "ORT", "Tenon writes only ONNX files"},
    {"ep.context_enable", "1", "Tenon has no compiled form of a model"},
    {"optimization.enable_gelu_approximation", "1", "Tenon computes GELU as the model has it"},
    {"optimization.enable_cast_chain_elimination", "1", "Tenon drops no cast that rounds"},
    {"session.enable_quant_qdq_cleanup", "1", "Tenon drops no quantisation that rounds"},
});

void apply_entry(const Entries::value_type& entry, SessionOptions& options) {
  const auto& [key, value] = entry;
  for (const Refusal& refusal : refusals) {
    if (key == refusal.key && value == refusal.value) {
      fail(ErrorCode::not_implemented, "the config entry {} is {}, but {}. Leave the entry out.",
           key, value, refusal.reason);
    }
  }
  if (key == "session.model_external_initializers_file_folder_path") {
    options.external_data_folder = path_from_utf8(value);
  } else if (key == "session.disable_quant_qdq") {
    options.optimize = options.optimize && !switch_in(entry);
  } else if (key == "tenon.precision") {
    options.precision = precision_in(entry);
  } else if (key == "tenon.use_bfloat16") {
    options.use_bfloat16 = switch_in(entry);
  } else if (key == "tenon.zero_padding") {
    options.zero_padding = switch_in(entry);
  } else if (key == "tenon.memory_limit") {
    options.memory_limit = number_in<std::int64_t>(entry, 1, "a positive number of bytes");
  } else if (key == "session.set_denormal_as_zero") {
    options.denormals = switch_in(entry) ? Denormals::flushed : Denormals::kept;
  } else if (key.starts_with("tenon.")) {
    fail(ErrorCode::invalid_argument,
         "there is no config entry {}; Tenon has tenon.memory_limit, tenon.precision, "
         "tenon.use_bfloat16 and tenon.zero_padding",
         key);
  }
}

/// What can be done with a model, wherever it comes from.
struct ModelCalls {
  std::function<Session(const SessionOptions&)> load;
  std::function<GpuInspection(const SessionOptions&)> inspect_for_gpu;
  std::function<Conversion(const std::filesystem::path&, const ConvertOptions&)> convert;
};

ModelCalls calls_for(const ModelSource& model) {
  if (const auto* path = std::get_if<std::filesystem::path>(&model)) {
    return {[path](const SessionOptions& options) { return Session(*path, options); },
            std::bind_front(inspect_for_gpu, *path), std::bind_front(convert, *path)};
  }
  const auto bytes = std::get<std::span<const std::byte>>(model);
  return {std::bind_front(Session::from_bytes, bytes),
          std::bind_front(inspect_bytes_for_gpu, bytes), std::bind_front(convert_bytes, bytes)};
}

void require_all_on_gpu(const GpuInspection& inspection) {
  if (!inspection.host_nodes.empty()) {
    const HostNode& node = inspection.host_nodes[0];
    fail(ErrorCode::failure,
         "session.disable_cpu_ep_fallback is set, but {} \"{}\" runs on the host: {}",
         node.operator_name, node.node_name, node.reason);
  }
}

void write_simplified(const ModelCalls& model, const Settings& settings,
                      const SessionOptions& options) {
  const std::filesystem::path& target = settings.optimized_model;
  const bool has_other_weights = !options.initializers.empty() || !options.external_files.empty();
  if (target.extension() == ".ort" || has_other_weights) {
    fail(ErrorCode::not_implemented, "the optimised model cannot be written {}",
         has_other_weights ? "with weights that the options give" : "as .ort; name it .onnx");
  }
  ConvertOptions conversion{.custom_operators = options.custom_operators,
                            .memory_limit = options.memory_limit,
                            .external_data_folder = options.external_data_folder};
  for (const auto& entry : settings.entries) {
    if (entry.first == "session.optimized_model_external_initializers_file_name") {
      conversion.write.external_data = entry.second;
    } else if (entry.first == "session.optimized_model_external_initializers_min_size_in_bytes") {
      conversion.write.external_threshold = number_in<std::int64_t>(entry, 0, "a number of bytes");
    }
  }
  model.convert(target, conversion);
}

}  // namespace

SessionOptions options_of(const Settings& settings) {
  SessionOptions options = settings.options;
  for (const auto& entry : settings.entries) {
    apply_entry(entry, options);
  }
  return options;
}

void use_cuda_provider(SessionOptions& options, const Entries& provider_options) {
  options.device = DeviceKind::cuda;
  for (const auto& entry : provider_options) {
    const std::string& key = entry.first;
    if (key == "device_id") {
      options.device_id = number_in(entry, 0, "a card's number");
    } else if (key == "use_tf32") {
      options.use_tf32 = switch_in(entry);
    } else if (key == "enable_cuda_graph") {
      options.use_cuda_graphs = switch_in(entry);
    } else if (key == "precision") {
      options.precision = precision_in(entry);
    } else if (key == "user_compute_stream" && !entry.second.empty()) {
      options.cuda_stream = std::bit_cast<void*>(number_in<std::uintptr_t>(entry, 0, "an address"));
    } else if (key == "gpu_mem_limit") {
      const auto limit = number_in<std::uint64_t>(entry, 1, "a positive number of bytes");
      options.gpu_mem_limit =
          limit > no_limit / 2 ? std::nullopt : std::optional<std::int64_t>(limit);
    }
  }
  // ONNX Runtime reports its options with a stream of 0 when it has none, and callers hand them
  // back.
  const auto has_stream = provider_options.find("has_user_compute_stream");
  if (options.cuda_stream == nullptr && has_stream != provider_options.end() &&
      !switch_in(*has_stream)) {
    options.cuda_stream.reset();
  }
}

Entries cuda_provider_options(const SessionOptions& options) {
  const auto stream = std::bit_cast<std::uintptr_t>(options.cuda_stream.value_or(nullptr));
  return {
      {"device_id", std::to_string(options.device_id)},
      {"enable_cuda_graph", options.use_cuda_graphs ? "1" : "0"},
      {"gpu_mem_limit",
       options.gpu_mem_limit ? std::to_string(*options.gpu_mem_limit) : std::to_string(no_limit)},
      {"has_user_compute_stream", options.cuda_stream ? "1" : "0"},
      {"precision", std::string(precision_names[static_cast<size_t>(options.precision)])},
      {"use_tf32", options.use_tf32 ? "1" : "0"},
      {"user_compute_stream", std::to_string(stream)},
  };
}

Session load(const ModelSource& model, const Settings& settings, Trace* trace) {
  const auto start = ProfileEvent::Clock::now();
  const SessionOptions options = options_of(settings);
  const ModelCalls calls = calls_for(model);
  const auto no_fallback = settings.entries.find("session.disable_cpu_ep_fallback");
  if (options.device == DeviceKind::cuda && no_fallback != settings.entries.end() &&
      switch_in(*no_fallback)) {
    require_all_on_gpu(calls.inspect_for_gpu(options));
  }
  Session session = calls.load(options);
  if (!settings.optimized_model.empty()) {
    write_simplified(calls, settings, options);
  }
  if (Profile* profile = trace == nullptr ? nullptr : trace->profile()) {
    profile->add({ProfileEvent::Kind::load, start});
  }
  return session;
}

}  // namespace tenon::ort
