// Running: plainly, in the background, and on bound memory.

#include <chrono>
#include <filesystem>
#include <fstream>
#include <future>
#include <thread>

#include "client.h"

namespace {

const char* const x = "x";
const char* const y = "y";

OrtStatus* run_one(OrtSession* session, const OrtRunOptions* options, OrtValue* input,
                   OrtValue** output) {
  return api->Run(session, options, &x, &input, 1, &y, 1, output);
}

/// It replaces the default of the input "b".
void show_adapters(OrtSession* session) {
  std::ifstream file("shift.onnx_adapter", std::ios::binary);
  const std::string bytes(std::istreambuf_iterator<char>(file), {});
  for (OrtLoraAdapter* adapter :
       {get<OrtLoraAdapter*>(api->CreateLoraAdapter, "shift.onnx_adapter", nullptr),
        get<OrtLoraAdapter*>(api->CreateLoraAdapterFromArray, bytes.data(), bytes.size(),
                             nullptr)}) {
    auto* options = get<OrtRunOptions*>(api->CreateRunOptions);
    ok(api->RunOptionsAddActiveLoraAdapter(options, adapter));
    run(session, {x}, {make_floats({1, 3}, {1, 2, 3})}, {y}, options);
    api->ReleaseRunOptions(options);
    api->ReleaseLoraAdapter(adapter);
  }
}

void show_mistakes(OrtSession* session, OrtValue* input) {
  OrtValue* output = nullptr;
  const char* const other = "other";
  show(code_of(api->Run(session, nullptr, &other, &input, 1, &y, 1, &output)),
       code_of(api->Run(session, nullptr, &x, &input, 1, &other, 1, &output)),
       fails(api->Run(session, nullptr, nullptr, nullptr, 0, &y, 1, &output)),
       code_of(api->Run(session, nullptr, &x, &input, 1, nullptr, 0, nullptr)));
  for (OrtValue* wrong :
       {make_floats({3}, {1, 2, 3}), make_floats({1, 2}, {1, 2}), make_strings({"a"})}) {
    show(code_of(run_one(session, nullptr, wrong, &output)), output == nullptr);
    api->ReleaseValue(wrong);
  }
  OrtValue* too_small = make_floats({1, 1}, {0});
  show(fails(run_one(session, nullptr, input, &too_small)));
  api->ReleaseValue(too_small);
}

void show_run_options(OrtSession* session) {
  auto* options = get<OrtRunOptions*>(api->CreateRunOptions);
  ok(api->RunOptionsSetRunLogSeverityLevel(options, 4));
  ok(api->RunOptionsSetRunLogVerbosityLevel(options, 2));
  ok(api->RunOptionsSetRunTag(options, "tag"));
  ok(api->AddRunConfigEntry(options, "gpu_graph_id", "-1"));
  show(get<int>(api->RunOptionsGetRunLogSeverityLevel, options),
       get<int>(api->RunOptionsGetRunLogVerbosityLevel, options),
       get<const char*>(api->RunOptionsGetRunTag, options),
       api->GetRunConfigEntry(options, "gpu_graph_id"),
       api->GetRunConfigEntry(options, "other") == nullptr);
  std::filesystem::create_directory("traces");
  ok(api->RunOptionsEnableProfiling(options, "traces/run"));
  run(session, {x}, {make_floats({1, 3}, {1, 0, 0})}, {y}, options);
  ok(api->RunOptionsDisableProfiling(options));
  run(session, {x}, {make_floats({1, 3}, {0, 1, 0})}, {y}, options);
  show("traces", std::distance(std::filesystem::directory_iterator("traces"), {}));
  api->ReleaseRunOptions(options);
}

void show_termination() {
  OrtSession* session = load("endless.onnx");
  auto* options = get<OrtRunOptions*>(api->CreateRunOptions);
  std::thread stopper([&] {
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
    ok(api->RunOptionsSetTerminate(options));
  });
  OrtValue* forever = make_floats({}, {1e18F});
  OrtValue* output = nullptr;
  show(code_of(run_one(session, options, forever, &output)));
  stopper.join();
  ok(api->RunOptionsUnsetTerminate(options));
  run(session, {x}, {make_floats({}, {3})}, {y}, options);
  api->ReleaseValue(forever);
  api->ReleaseRunOptions(options);
  api->ReleaseSession(session);
}

void show_in_background(OrtSession* session, OrtValue* input) {
  const auto report = [](void* promise, OrtValue** outputs, size_t count, OrtStatus* status) {
    const int code = code_of(status);
    static_cast<std::promise<std::string>*>(promise)->set_value(
        std::to_string(code) + " " + (count == 1 ? describe(outputs[0]) : "none"));
  };
  std::promise<std::string> result;
  OrtValue* output = nullptr;
  ok(api->RunAsync(session, nullptr, &x, &input, 1, &y, 1, &output, report, &result));
  show(result.get_future().get());
  api->ReleaseValue(output);
}

void show_bound_outputs(const OrtIoBinding* binding) {
  char* names = nullptr;
  size_t* lengths = nullptr;
  OrtValue** values = nullptr;
  const auto count = get<size_t>(api->GetBoundOutputNames, binding, allocator(), &names, &lengths);
  show(count, get<size_t>(api->GetBoundOutputValues, binding, allocator(), &values));
  size_t offset = 0;
  for (size_t index = 0; index < count; ++index) {
    show(std::string(names + offset, lengths[index]), describe(values[index]));
    offset += lengths[index];
    api->ReleaseValue(values[index]);
  }
  for (void* block : std::initializer_list<void*>{names, lengths, static_cast<void*>(values)}) {
    ok(api->AllocatorFree(allocator(), block));
  }
}

}  // namespace

void show_runs() {
  auto* options = get<OrtSessionOptions*>(api->CreateSessionOptions);
  ok(api->SetIntraOpNumThreads(options, 2));
  OrtSession* session = load("affine.onnx", options);
  api->ReleaseSessionOptions(options);
  run(session, {"b", x}, {make_floats({2}, {100, 200}), make_floats({1, 3}, {1, 2, 3})}, {"z", y});
  run(session, {x}, {make_floats({0, 3}, {})}, {y});

  OrtValue* input = make_floats({1, 3}, {1, 2, 3});
  OrtValue* const given = make_floats({1, 2}, {0, 0});
  OrtValue* output = given;
  ok(run_one(session, nullptr, input, &output));
  show(output == given, describe(given));
  show_mistakes(session, input);
  show_run_options(session);
  show_adapters(session);
  OrtValue* wrong = make_floats({1}, {1});
  show_in_background(session, input);
  show_in_background(session, wrong);
  for (OrtValue* value : {input, given, wrong}) {
    api->ReleaseValue(value);
  }
  const char* const key = "ep.dynamic.workload_type";
  const char* const value = "Default";
  ok(api->SetEpDynamicOptions(session, &key, &value, 1));
  api->ReleaseSession(session);
  show_termination();
}

void show_binding() {
  OrtSession* session = load("affine.onnx");
  auto* options = get<OrtRunOptions*>(api->CreateRunOptions);
  auto* host = get<OrtMemoryInfo*>(api->CreateCpuMemoryInfo, OrtArenaAllocator, OrtMemTypeDefault);
  auto* own = get<OrtAllocator*>(api->CreateAllocator, session, host);
  ok(api->AllocatorFree(own, get<void*>(api->AllocatorAlloc, own, 100)));
  api->ReleaseAllocator(own);

  auto* binding = get<OrtIoBinding*>(api->CreateIoBinding, session);
  OrtValue* input = make_floats({1, 3}, {1, 2, 3});
  OrtValue* output = make_floats({1, 2}, {0, 0});
  ok(api->BindInput(binding, x, input));
  ok(api->BindOutputToDevice(binding, "z", host));
  ok(api->BindOutput(binding, y, output));
  for (const float first : {1.0F, -20.0F}) {
    *static_cast<float*>(get<void*>(api->GetTensorMutableData, input)) = first;
    ok(api->SynchronizeBoundInputs(binding));
    ok(api->RunWithBinding(session, options, binding));
    ok(api->SynchronizeBoundOutputs(binding));
    show(describe(output));
    show_bound_outputs(binding);
  }
  // The binding keeps what it holds alive.
  api->ReleaseValue(input);
  api->ReleaseValue(output);
  ok(api->RunWithBinding(session, options, binding));
  show_bound_outputs(binding);
  api->ClearBoundInputs(binding);
  show(fails(api->RunWithBinding(session, options, binding)));
  api->ClearBoundOutputs(binding);
  show_bound_outputs(binding);
  api->ReleaseIoBinding(binding);
  api->ReleaseSession(session);

  session = load("strings.onnx");
  binding = get<OrtIoBinding*>(api->CreateIoBinding, session);
  OrtValue* text = make_strings({"ab", "c"});
  ok(api->BindInput(binding, "text", text));
  ok(api->BindOutputToDevice(binding, "doubled", host));
  ok(api->RunWithBinding(session, options, binding));
  show_bound_outputs(binding);
  api->ReleaseValue(text);
  api->ReleaseIoBinding(binding);
  api->ReleaseSession(session);
  api->ReleaseMemoryInfo(host);
  api->ReleaseRunOptions(options);
}
