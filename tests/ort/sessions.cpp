// Loading: what a session says about its model, and its options.

#include <algorithm>
#include <array>
#include <filesystem>
#include <fstream>
#include <iterator>

#include "client.h"

namespace {

std::string read_file(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  return {std::istreambuf_iterator<char>(file), {}};
}

template <typename Count, typename Name, typename Type>
void show_list(OrtSession* session, Count count, Name name, Type type) {
  for (size_t index = 0; index < get<size_t>(count, session); ++index) {
    auto* info = get<OrtTypeInfo*>(type, session, index);
    show(take_text(get<char*>(name, session, index, allocator())), describe(info));
    api->ReleaseTypeInfo(info);
  }
}

void show_inputs(OrtSession* session) {
  show_list(session, api->SessionGetInputCount, api->SessionGetInputName,
            api->SessionGetInputTypeInfo);
}

void show_metadata(OrtSession* session) {
  auto* metadata = get<OrtModelMetadata*>(api->SessionGetModelMetadata, session);
  for (const auto text : {api->ModelMetadataGetProducerName, api->ModelMetadataGetGraphName,
                          api->ModelMetadataGetDomain, api->ModelMetadataGetDescription,
                          api->ModelMetadataGetGraphDescription}) {
    show(take_text(get<char*>(text, metadata, allocator())));
  }
  show(get<int64_t>(api->ModelMetadataGetVersion, metadata));
  char** list = nullptr;
  std::vector<std::string> keys(
      get<int64_t>(api->ModelMetadataGetCustomMetadataMapKeys, metadata, allocator(), &list));
  std::transform(list, list + keys.size(), keys.begin(), take_text);
  ok(api->AllocatorFree(allocator(), static_cast<void*>(list)));
  std::ranges::sort(keys);
  keys.emplace_back("absent");
  for (const std::string& key : keys) {
    show(key, take_text(get<char*>(api->ModelMetadataLookupCustomMetadataMap, metadata, allocator(),
                                   key.c_str())));
  }
  api->ReleaseModelMetadata(metadata);
}

void run_and_free(OrtSession* session) {
  run(session, {"x"}, {make_floats({2, 3}, {1, 2, 3, 4, 5, 6})}, {"y"});
  api->ReleaseSession(session);
}

/// Loads and runs a model with the options that `change` sets.
template <typename Change>
void run_with(const char* path, Change change) {
  auto* options = get<OrtSessionOptions*>(api->CreateSessionOptions);
  change(options);
  auto* copy = get<OrtSessionOptions*>(api->CloneSessionOptions, options);
  OrtSession* session = load(path, copy);
  api->ReleaseSessionOptions(options);
  api->ReleaseSessionOptions(copy);
  show_inputs(session);
  run_and_free(session);
}

void tune(OrtSessionOptions* options) {
  for (const auto toggle : {api->DisableMemPattern, api->EnableMemPattern, api->DisableCpuMemArena,
                            api->EnableCpuMemArena, api->DisableProfiling}) {
    ok(toggle(options));
  }
  ok(api->SetSessionExecutionMode(options, ORT_PARALLEL));
  ok(api->SetIntraOpNumThreads(options, 2));
  ok(api->SetInterOpNumThreads(options, 2));
  ok(api->SetSessionLogId(options, "tuned"));
  ok(api->SetSessionLogVerbosityLevel(options, 0));
  ok(api->SetSessionLogSeverityLevel(options, ORT_LOGGING_LEVEL_FATAL));
  ok(api->SetDeterministicCompute(options, true));
  ok(api->SetSessionGraphOptimizationLevel(options, ORT_DISABLE_ALL));
  show(code_of(
      api->SetSessionGraphOptimizationLevel(options, static_cast<GraphOptimizationLevel>(50))));
}

void add_entries(OrtSessionOptions* options) {
  const char* key = "session.intra_op.allow_spinning";
  ok(api->AddSessionConfigEntry(options, key, "0"));
  show(get<int>(api->HasSessionConfigEntry, options, key),
       get<int>(api->HasSessionConfigEntry, options, "other"));
  std::array<char, 8> value{};
  size_t size = 1;
  show(code_of(api->GetSessionConfigEntry(options, key, value.data(), &size)));
  ok(api->GetSessionConfigEntry(options, key, value.data(), &size));
  show(value.data(), size);
  show(code_of(api->GetSessionConfigEntry(options, "other", nullptr, &size)));
  auto* pairs = get<OrtKeyValuePairs*>(api->GetSessionOptionsConfigEntries, options);
  show(api->GetKeyValue(pairs, key));
  api->ReleaseKeyValuePairs(pairs);
}

void show_profile() {
  auto* options = get<OrtSessionOptions*>(api->CreateSessionOptions);
  ok(api->EnableProfiling(options, "trace"));
  OrtSession* session = load("affine.onnx", options);
  run(session, {"x"}, {make_floats({1, 3}, {1, 2, 3})}, {"y"});
  show(get<uint64_t>(api->SessionGetProfilingStartTimeNs, session) > 0);
  const std::string path = take_text(get<char*>(api->SessionEndProfiling, session, allocator()));
  show(path.starts_with("trace_"), path.ends_with(".json"),
       read_file(path).find("model_run") != std::string::npos);
  api->ReleaseSession(session);

  ok(api->DisableProfiling(options));
  ok(api->SessionOptionsSetLoadCancellationFlag(options, true));
  show(code_of(api->CreateSession(environment(), "affine.onnx", options, &session)));
  api->ReleaseSessionOptions(options);
}

void count_message(void* counter, OrtLoggingLevel, const char*, const char*, const char*,
                   const char*) {
  ++*static_cast<int*>(counter);
}

/// ONNX Runtime has one environment at a time, so each is released before the next is made.
void show_environments() {
  auto* threading = get<OrtThreadingOptions*>(api->CreateThreadingOptions);
  ok(api->SetGlobalIntraOpNumThreads(threading, 2));
  ok(api->SetGlobalInterOpNumThreads(threading, 1));
  ok(api->SetGlobalDenormalAsZero(threading));
  ok(api->SetGlobalSpinControl(threading, 0));
  ok(api->SetGlobalIntraOpThreadAffinity(threading, "1"));
  int messages = 0;
  const auto use = [&](OrtEnv* made, bool shares_threads) {
    ok(api->DisableTelemetryEvents(made));
    ok(api->SetLanguageProjection(made, ORT_PROJECTION_C));
    auto* options = get<OrtSessionOptions*>(api->CreateSessionOptions);
    if (shares_threads) {
      ok(api->DisablePerSessionThreads(options));
    }
    messages = 0;
    api->ReleaseSession(get<OrtSession*>(api->CreateSession, made, "affine.onnx", options));
    show("logged", messages > 0);
    api->ReleaseSessionOptions(options);
    ok(api->UpdateEnvWithCustomLogLevel(made, ORT_LOGGING_LEVEL_FATAL));
    api->ReleaseEnv(made);
  };
  use(get<OrtEnv*>(api->CreateEnvWithCustomLogger, count_message, &messages, ORT_LOGGING_LEVEL_INFO,
                   "a"),
      false);
  use(get<OrtEnv*>(api->CreateEnvWithGlobalThreadPools, ORT_LOGGING_LEVEL_FATAL, "b", threading),
      true);
  use(get<OrtEnv*>(api->CreateEnvWithCustomLoggerAndGlobalThreadPools, count_message, &messages,
                   ORT_LOGGING_LEVEL_ERROR, "c", threading),
      true);
  const OrtEnvCreationOptions fields{
      ORT_API_VERSION, ORT_LOGGING_LEVEL_INFO, "d", count_message, &messages, threading, nullptr};
  use(get<OrtEnv*>(api->CreateEnvWithOptions, &fields), true);
  api->ReleaseThreadingOptions(threading);
}

}  // namespace

void show_descriptions() {
  for (const char* path : {"affine.onnx", "containers.onnx"}) {
    OrtSession* session = load(path);
    show_inputs(session);
    show_list(session, api->SessionGetOutputCount, api->SessionGetOutputName,
              api->SessionGetOutputTypeInfo);
    show_list(session, api->SessionGetOverridableInitializerCount,
              api->SessionGetOverridableInitializerName,
              api->SessionGetOverridableInitializerTypeInfo);
    show_metadata(session);
    char* name = nullptr;
    show(fails(api->SessionGetInputName(session, 9, allocator(), &name)));
    api->ReleaseSession(session);
  }
  OrtSession* session = nullptr;
  show(code_of(api->CreateSession(environment(), "absent.onnx", nullptr, &session)),
       code_of(api->CreateSessionFromArray(environment(), "no model", 8, nullptr, &session)));
}

void show_options() {
  show_environments();
  run_with("affine.onnx", tune);
  run_with("affine.onnx", add_entries);
  run_with("affine.onnx", [](OrtSessionOptions* options) {
    ok(api->AddFreeDimensionOverrideByName(options, "batch", 2));
  });
  run_with("affine.onnx", [](OrtSessionOptions* options) {
    ok(api->AddFreeDimensionOverride(options, "DATA_BATCH", 2));
  });
  run_with("affine.onnx", [](OrtSessionOptions* options) {
    ok(api->SetSessionGraphOptimizationLevel(options, ORT_ENABLE_BASIC));
    ok(api->SetOptimizedModelFilePath(options, "optimized.onnx"));
  });
  run_and_free(load("optimized.onnx"));
  int messages = 0;
  run_with("affine.onnx", [&](OrtSessionOptions* options) {
    ok(api->SetUserLoggingFunction(options, count_message, &messages));
    ok(api->SetSessionLogSeverityLevel(options, ORT_LOGGING_LEVEL_INFO));
  });
  show("logged", messages > 0);
  show_profile();
}

void show_weights() {
  const std::string model = read_file("affine.onnx");
  run_and_free(get<OrtSession*>(api->CreateSessionFromArray, environment(), model.data(),
                                model.size(), nullptr));
  auto* shared = get<OrtPrepackedWeightsContainer*>(api->CreatePrepackedWeightsContainer);
  run_and_free(get<OrtSession*>(api->CreateSessionWithPrepackedWeightsContainer, environment(),
                                "affine.onnx", nullptr, shared));
  run_and_free(get<OrtSession*>(api->CreateSessionFromArrayWithPrepackedWeightsContainer,
                                environment(), model.data(), model.size(), nullptr, shared));
  api->ReleasePrepackedWeightsContainer(shared);

  std::vector<float> numbers = {1, 0, 0, 1, 10, 100};
  const Sizes shape = {3, 2};
  auto* other =
      get<OrtValue*>(api->CreateTensorWithDataAsOrtValue,
                     get<const OrtMemoryInfo*>(api->AllocatorGetInfo, allocator()), numbers.data(),
                     24, shape.data(), 2, ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT);
  const char* name = "w";
  run_with("affine.onnx",
           [&](OrtSessionOptions* options) { ok(api->AddInitializer(options, name, other)); });
  // The data of this model is not beside it.
  run_with("apart.onnx", [&](OrtSessionOptions* options) {
    ok(api->AddExternalInitializers(options, &name, &other, 1));
  });
  api->ReleaseValue(other);
  std::string data = read_file("elsewhere/weights.bin");
  run_with("apart.onnx", [&](OrtSessionOptions* options) {
    const char* file = "weights.bin";
    char* contents = data.data();
    const size_t length = data.size();
    ok(api->AddExternalInitializersFromFilesInMemory(options, &file, &contents, &length, 1));
  });
  const std::string apart = read_file("apart.onnx");
  auto* options = get<OrtSessionOptions*>(api->CreateSessionOptions);
  ok(api->AddSessionConfigEntry(options, "session.model_external_initializers_file_folder_path",
                                std::filesystem::absolute("elsewhere").c_str()));
  run_and_free(get<OrtSession*>(api->CreateSessionFromArray, environment(), apart.data(),
                                apart.size(), options));
  api->ReleaseSessionOptions(options);
}
