// Compiles only if Tenon's declarations agree with ONNX Runtime's header.

#include <onnxruntime_c_api.h>

#include <cstddef>

#include "ort/abi.h"

using namespace tenon::ort;

#define SAME_PLACE(Ours, ours, Theirs, theirs) \
  static_assert(offsetof(Ours, ours) == offsetof(Theirs, theirs))

template <typename Ours, typename Theirs>
constexpr bool same(Ours ours, Theirs theirs) {
  return sizeof(Ours) == sizeof(Theirs) && static_cast<int>(ours) == static_cast<int>(theirs);
}

SAME_PLACE(ApiBase, table, OrtApiBase, GetApi);
SAME_PLACE(ApiBase, version, OrtApiBase, GetVersionString);

SAME_PLACE(Allocator, allocate, OrtAllocator, Alloc);
SAME_PLACE(Allocator, free, OrtAllocator, Free);
SAME_PLACE(Allocator, info, OrtAllocator, Info);
SAME_PLACE(Allocator, reserve, OrtAllocator, Reserve);
SAME_PLACE(Allocator, statistics, OrtAllocator, GetStats);
SAME_PLACE(Allocator, allocate_on_stream, OrtAllocator, AllocOnStream);
SAME_PLACE(Allocator, shrink, OrtAllocator, Shrink);

SAME_PLACE(NativeOperator, create_kernel, OrtCustomOp, CreateKernel);
SAME_PLACE(NativeOperator, name, OrtCustomOp, GetName);
SAME_PLACE(NativeOperator, provider, OrtCustomOp, GetExecutionProviderType);
SAME_PLACE(NativeOperator, input_type, OrtCustomOp, GetInputType);
SAME_PLACE(NativeOperator, input_count, OrtCustomOp, GetInputTypeCount);
SAME_PLACE(NativeOperator, output_type, OrtCustomOp, GetOutputType);
SAME_PLACE(NativeOperator, output_count, OrtCustomOp, GetOutputTypeCount);
SAME_PLACE(NativeOperator, compute, OrtCustomOp, KernelCompute);
SAME_PLACE(NativeOperator, destroy_kernel, OrtCustomOp, KernelDestroy);
SAME_PLACE(NativeOperator, input_presence, OrtCustomOp, GetInputCharacteristic);
SAME_PLACE(NativeOperator, output_presence, OrtCustomOp, GetOutputCharacteristic);
SAME_PLACE(NativeOperator, least_variadic_inputs, OrtCustomOp, GetVariadicInputMinArity);
SAME_PLACE(NativeOperator, least_variadic_outputs, OrtCustomOp, GetVariadicOutputMinArity);
SAME_PLACE(NativeOperator, try_create_kernel, OrtCustomOp, CreateKernelV2);
SAME_PLACE(NativeOperator, try_compute, OrtCustomOp, KernelComputeV2);
SAME_PLACE(NativeOperator, first_opset, OrtCustomOp, GetStartVersion);
SAME_PLACE(NativeOperator, last_opset, OrtCustomOp, GetEndVersion);

SAME_PLACE(CudaFields, device_id, OrtCUDAProviderOptions, device_id);
SAME_PLACE(CudaFields, memory_limit, OrtCUDAProviderOptions, gpu_mem_limit);
SAME_PLACE(CudaFields, has_stream, OrtCUDAProviderOptions, has_user_compute_stream);
SAME_PLACE(CudaFields, stream, OrtCUDAProviderOptions, user_compute_stream);

SAME_PLACE(EnvironmentFields, severity, OrtEnvCreationOptions, logging_severity_level);
SAME_PLACE(EnvironmentFields, log_id, OrtEnvCreationOptions, log_id);
SAME_PLACE(EnvironmentFields, logging_function, OrtEnvCreationOptions, custom_logging_function);
SAME_PLACE(EnvironmentFields, logging_parameter, OrtEnvCreationOptions, custom_logging_param);
SAME_PLACE(EnvironmentFields, threading, OrtEnvCreationOptions, threading_options);

static_assert(same(StatusCode::fail, ORT_FAIL));
static_assert(same(StatusCode::invalid_argument, ORT_INVALID_ARGUMENT));
static_assert(same(StatusCode::no_such_file, ORT_NO_SUCHFILE));
static_assert(same(StatusCode::runtime_exception, ORT_RUNTIME_EXCEPTION));
static_assert(same(StatusCode::invalid_protobuf, ORT_INVALID_PROTOBUF));
static_assert(same(StatusCode::not_implemented, ORT_NOT_IMPLEMENTED));
static_assert(same(StatusCode::invalid_graph, ORT_INVALID_GRAPH));
static_assert(same(StatusCode::provider_failure, ORT_EP_FAIL));
static_assert(same(StatusCode::load_canceled, ORT_MODEL_LOAD_CANCELED));
static_assert(same(ValueKind::optional, ONNX_TYPE_OPTIONAL));
static_assert(same(ValueKind::map, ONNX_TYPE_MAP));
static_assert(same(Severity::fatal, ORT_LOGGING_LEVEL_FATAL));
static_assert(same(Hardware::gpu, OrtMemoryInfoDeviceType_GPU));
static_assert(same(Hardware::gpu, OrtHardwareDeviceType_GPU));
static_assert(same(Presence::variadic, INPUT_OUTPUT_VARIADIC));
