// Choosing a provider, and memory on the GPU.

#include <algorithm>
#include <array>

#include "client.h"

// The header declares the first in a file of its own, and only a build for CUDA has the second.
// NOLINTBEGIN(readability-identifier-naming)
extern "C" OrtStatus* OrtSessionOptionsAppendExecutionProvider_CPU(OrtSessionOptions*, int);
#pragma weak OrtSessionOptionsAppendExecutionProvider_CUDA
// NOLINTEND(readability-identifier-naming)

namespace {

std::vector<std::string> available_providers() {
  char** names = nullptr;
  const int count = get<int>(api->GetAvailableProviders, &names);
  std::vector<std::string> providers(names, names + count);
  ok(api->ReleaseAvailableProviders(names, count));
  return providers;
}

const OrtEpDevice* listed_device(const std::string& provider) {
  const OrtEpDevice* const* devices = nullptr;
  const auto count = get<size_t>(api->GetEpDevices, environment(), &devices);
  const auto* found = std::find_if(devices, devices + count, [&](const OrtEpDevice* device) {
    return api->EpDevice_EpName(device) == provider;
  });
  return found == devices + count ? nullptr : *found;
}

/// Runs on the provider that `choose` appends, and shows where that wants its input and output.
template <typename Choose>
void run_on(Choose choose) {
  auto* options = get<OrtSessionOptions*>(api->CreateSessionOptions);
  ok(choose(options));
  OrtSession* session = load("affine.onnx", options);
  run(session, {"x"}, {make_floats({1, 3}, {1, 2, 3})}, {"y"});
  const OrtMemoryInfo* input = nullptr;
  std::array<const OrtMemoryInfo*, 2> outputs{};
  ok(api->SessionGetMemoryInfoForInputs(session, &input, 1));
  ok(api->SessionGetMemoryInfoForOutputs(session, outputs.data(), 2));
  show(get<const char*>(api->MemoryInfoGetName, input),
       get<const char*>(api->MemoryInfoGetName, outputs[1]));
  std::array<const OrtEpDevice*, 2> devices{};
  ok(api->SessionGetEpDeviceForInputs(session, devices.data(), 1));
  ok(api->SessionGetEpDeviceForOutputs(session, devices.data(), 2));
  api->ReleaseSession(session);
  api->ReleaseSessionOptions(options);
}

void copy(const OrtValue* source, OrtValue* target) {
  ok(api->CopyTensors(environment(), &source, &target, nullptr, 1));
}

void show_on_card(const OrtSessionOptions* options) {
  OrtSession* session = load("affine.onnx", options);
  auto* card =
      get<OrtMemoryInfo*>(api->CreateMemoryInfo, "Cuda", OrtDeviceAllocator, 0, OrtMemTypeDefault);
  auto* on_card = get<OrtAllocator*>(api->CreateAllocator, session, card);
  const Sizes shape = {1, 3};
  auto* input = get<OrtValue*>(api->CreateTensorAsOrtValue, on_card, shape.data(), 2,
                               ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT);
  OrtValue* numbers = make_floats(shape, {1, 2, 3});
  copy(numbers, input);

  auto* binding = get<OrtIoBinding*>(api->CreateIoBinding, session);
  ok(api->BindInput(binding, "x", input));
  ok(api->BindOutputToDevice(binding, "y", card));
  ok(api->SynchronizeBoundInputs(binding));
  ok(api->RunWithBinding(session, nullptr, binding));
  ok(api->SynchronizeBoundOutputs(binding));
  OrtValue** outputs = nullptr;
  get<size_t>(api->GetBoundOutputValues, binding, allocator(), &outputs);
  OrtValue* result = make_floats({1, 2}, {0, 0});
  copy(outputs[0], result);
  show("y", describe(result));
  show(get<const char*>(api->MemoryInfoGetName,
                        get<const OrtMemoryInfo*>(api->GetTensorMemoryInfo, outputs[0])));
  run(session, {"x"}, {input}, {"y"});
  for (OrtValue* value : {numbers, outputs[0], result}) {
    api->ReleaseValue(value);
  }
  ok(api->AllocatorFree(allocator(), static_cast<void*>(outputs)));
  api->ReleaseIoBinding(binding);
  api->ReleaseAllocator(on_card);
  api->ReleaseMemoryInfo(card);
  api->ReleaseSession(session);
}

OrtCUDAProviderOptionsV2* make_cuda_options() {
  auto* cuda = get<OrtCUDAProviderOptionsV2*>(api->CreateCUDAProviderOptions);
  const std::array keys = {"use_tf32", "cudnn_conv_algo_search", "device_id"};
  const std::array values = {"0", "HEURISTIC", "first"};
  show(code_of(api->UpdateCUDAProviderOptions(cuda, keys.data(), values.data(), 3)));
  ok(api->UpdateCUDAProviderOptions(cuda, keys.data(), values.data(), 2));
  show(take_text(get<char*>(api->GetCUDAProviderOptionsAsString, cuda, allocator())));
  ok(api->UpdateCUDAProviderOptionsWithValue(cuda, "user_compute_stream", cuda));
  show(get<void*>(api->GetCUDAProviderOptionsByName, cuda, "user_compute_stream") == cuda);
  // The default stream.
  ok(api->UpdateCUDAProviderOptionsWithValue(cuda, "user_compute_stream", nullptr));
  return cuda;
}

}  // namespace

void show_devices() {
  show(available_providers().back());
  const OrtEpDevice* cpu = listed_device("CPUExecutionProvider");
  const OrtHardwareDevice* hardware = api->EpDevice_Device(cpu);
  show(api->HardwareDevice_Type(hardware), api->HardwareDevice_DeviceId(hardware));
  // These differ, so they are only read.
  std::cerr << api->EpDevice_EpVendor(cpu) << api->HardwareDevice_Vendor(hardware)
            << api->HardwareDevice_VendorId(hardware)
            << api->EpDevice_MemoryInfo(cpu, OrtDeviceMemoryType_DEFAULT) << '\n';
  for (const OrtKeyValuePairs* pairs : {api->EpDevice_EpMetadata(cpu), api->EpDevice_EpOptions(cpu),
                                        api->HardwareDevice_Metadata(hardware)}) {
    show(api->GetKeyValue(pairs, "absent") == nullptr);
  }
  std::vector<const OrtHardwareDevice*> all(get<size_t>(api->GetNumHardwareDevices, environment()));
  ok(api->GetHardwareDevices(environment(), all.data(), all.size()));
  show(std::ranges::count(all, hardware));

  run_on([](OrtSessionOptions* options) {
    return OrtSessionOptionsAppendExecutionProvider_CPU(options, 1);
  });
  run_on([&](OrtSessionOptions* options) {
    return api->SessionOptionsAppendExecutionProvider_V2(options, environment(), &cpu, 1, nullptr,
                                                         nullptr, 0);
  });
  run_on([](OrtSessionOptions* options) {
    return api->SessionOptionsSetEpSelectionPolicy(options,
                                                   OrtExecutionProviderDevicePolicy_PREFER_CPU);
  });
  auto* options = get<OrtSessionOptions*>(api->CreateSessionOptions);
  show(code_of(api->SessionOptionsAppendExecutionProvider(options, "Abacus", nullptr, nullptr, 0)));
  api->ReleaseSessionOptions(options);
}

/// Only Tenon runs this part, with a GPU or without.
void show_gpu() {
  OrtCUDAProviderOptionsV2* cuda = make_cuda_options();
  const OrtCUDAProviderOptions fields;
  auto* options = get<OrtSessionOptions*>(api->CreateSessionOptions);
  show(code_of(api->SessionOptionsAppendExecutionProvider_CUDA_V2(options, cuda)),
       code_of(api->SetCurrentGpuDeviceId(0)));
  if (available_providers().front() == "CUDAExecutionProvider") {
    show(get<int>(api->GetCurrentGpuDeviceId));
    show_on_card(options);
    const OrtEpDevice* gpu = listed_device("CUDAExecutionProvider");
    run_on([&](OrtSessionOptions* own) {
      return api->SessionOptionsAppendExecutionProvider_CUDA(own, &fields);
    });
    run_on([](OrtSessionOptions* own) {
      return OrtSessionOptionsAppendExecutionProvider_CUDA(own, 0);
    });
    run_on([](OrtSessionOptions* own) {
      return api->SessionOptionsAppendExecutionProvider(own, "CUDA", nullptr, nullptr, 0);
    });
    run_on([&](OrtSessionOptions* own) {
      return api->SessionOptionsAppendExecutionProvider_V2(own, environment(), &gpu, 1, nullptr,
                                                           nullptr, 0);
    });
    run_on([](OrtSessionOptions* own) {
      return api->SessionOptionsSetEpSelectionPolicy(own,
                                                     OrtExecutionProviderDevicePolicy_PREFER_GPU);
    });
  } else {
    // The options still serve, as programs that fall back to the CPU expect.
    OrtSession* session = load("affine.onnx", options);
    run(session, {"x"}, {make_floats({1, 3}, {1, 2, 3})}, {"y"});
    api->ReleaseSession(session);
  }
  api->ReleaseCUDAProviderOptions(cuda);
  api->ReleaseSessionOptions(options);
}
