// A library of custom operators, as one is written for ONNX Runtime. It links to neither runtime.

#include <onnxruntime_c_api.h>

#include <array>
#include <cstdlib>
#include <sstream>
#include <string>
#include <vector>

namespace {

const OrtApi* api = nullptr;

void ok(OrtStatus* status) {
  if (status != nullptr) {
    std::abort();
  }
}

template <typename Result, typename Function, typename... Arguments>
Result get(Function function, Arguments... arguments) {
  Result result{};
  ok(function(arguments..., &result));
  return result;
}

/// Asks for the size first.
template <typename Element, typename Function, typename... Arguments>
std::vector<Element> get_list(Function function, Arguments... arguments) {
  size_t size = 0;
  ok(function(arguments..., nullptr, &size));
  std::vector<Element> list(size);
  ok(function(arguments..., list.data(), &size));
  return list;
}

template <typename... Arguments>
std::string get_text(Arguments... arguments) {
  return get_list<char>(arguments...).data();
}

std::vector<int64_t> shape_of(const OrtValue* value) {
  auto* info = get<OrtTensorTypeAndShapeInfo*>(api->GetTensorTypeAndShape, value);
  std::vector<int64_t> shape(get<size_t>(api->GetDimensionsCount, info));
  ok(api->GetDimensions(info, shape.data(), shape.size()));
  api->ReleaseTensorTypeAndShapeInfo(info);
  return shape;
}

template <typename T>
T* elements_of(const OrtValue* value) {
  return static_cast<T*>(get<void*>(api->GetTensorMutableData, const_cast<OrtValue*>(value)));
}

int element_type(OrtTypeInfo* type) {
  const auto* tensor = get<const OrtTensorTypeAndShapeInfo*>(api->CastTypeInfoToTensorInfo, type);
  const int number = get<ONNXTensorElementDataType>(api->GetTensorElementType, tensor);
  api->ReleaseTypeInfo(type);
  return number;
}

OrtCustomOp plain_operator() {
  OrtCustomOp op{};
  op.version = ORT_API_VERSION;
  op.GetExecutionProviderType = [](const OrtCustomOp*) -> const char* { return nullptr; };
  op.GetInputTypeCount = [](const OrtCustomOp*) -> size_t { return 1; };
  op.GetOutputTypeCount = op.GetInputTypeCount;
  op.GetInputType = [](const OrtCustomOp*, size_t) { return ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT; };
  op.GetOutputType = op.GetInputType;
  op.GetInputCharacteristic = [](const OrtCustomOp*, size_t) { return INPUT_OUTPUT_REQUIRED; };
  op.GetOutputCharacteristic = op.GetInputCharacteristic;
  op.GetInputMemoryType = [](const OrtCustomOp*, size_t) { return OrtMemTypeDefault; };
  op.GetVariadicInputMinArity = [](const OrtCustomOp*) { return 1; };
  op.GetVariadicInputHomogeneity = op.GetVariadicInputMinArity;
  op.GetVariadicOutputMinArity = op.GetVariadicInputMinArity;
  op.GetVariadicOutputHomogeneity = op.GetVariadicInputMinArity;
  op.KernelDestroy = [](void*) {};
  return op;
}

/// The sum of any number of vectors. There is one such operator for each type.
template <typename T, ONNXTensorElementDataType type>
OrtCustomOp total_operator() {
  OrtCustomOp op = plain_operator();
  op.GetName = [](const OrtCustomOp*) { return "Total"; };
  op.GetInputType = [](const OrtCustomOp*, size_t) { return type; };
  op.GetOutputType = op.GetInputType;
  op.GetInputCharacteristic = [](const OrtCustomOp*, size_t) { return INPUT_OUTPUT_VARIADIC; };
  op.CreateKernel = [](const OrtCustomOp*, const OrtApi*, const OrtKernelInfo*) -> void* {
    return nullptr;
  };
  op.KernelCompute = [](void*, OrtKernelContext* context) {
    const std::vector<int64_t> shape =
        shape_of(get<const OrtValue*>(api->KernelContext_GetInput, context, 0));
    get<OrtValue*>(api->KernelContext_GetOutput, context, 0, shape.data(), 1);
    const auto add_up = [](void* data, size_t index) {
      auto* own = static_cast<OrtKernelContext*>(data);
      T total = 0;
      const OrtValue* input = nullptr;
      for (size_t each = 0; each < get<size_t>(api->KernelContext_GetInputCount, own); ++each) {
        input = get<const OrtValue*>(api->KernelContext_GetInput, own, each);
        total += elements_of<T>(input)[index];
      }
      elements_of<T>(get<OrtValue*>(api->KernelContext_GetOutput, own, 0, shape_of(input).data(),
                                    1))[index] = total;
    };
    ok(api->KernelContext_ParallelFor(context, add_up, shape[0], 0, context));
  };
  return op;
}

void describe_attributes(std::ostream& text, const OrtKernelInfo* info) {
  auto* allocator = get<OrtAllocator*>(api->KernelInfoGetAllocator, info, OrtMemTypeDefault);
  text << get<float>(api->KernelInfoGetAttribute_float, info, "real") << ' '
       << get<int64_t>(api->KernelInfoGetAttribute_int64, info, "whole") << ' '
       << get_text(api->KernelInfoGetAttribute_string, info, "word") << ' '
       << get_list<float>(api->KernelInfoGetAttributeArray_float, info, "reals").at(1) << ' '
       << get_list<int64_t>(api->KernelInfoGetAttributeArray_int64, info, "wholes").at(1) << ' ';
  char** words = nullptr;
  const auto count =
      get<size_t>(api->KernelInfoGetAttributeArray_string, info, "words", allocator, &words);
  for (size_t index = 0; index < count; ++index) {
    text << words[index] << ' ';
    allocator->Free(allocator, words[index]);
  }
  allocator->Free(allocator, static_cast<void*>(words));
  auto* table = get<OrtValue*>(api->KernelInfoGetAttribute_tensor, info, "table", allocator);
  text << elements_of<float>(table)[1] << ' ';
  api->ReleaseValue(table);
  api->ReleaseAllocator(allocator);
  float absent = 0;
  OrtStatus* status = api->KernelInfoGetAttribute_float(info, "absent", &absent);
  text << (status != nullptr) << ' ';
  api->ReleaseStatus(status);
}

void describe_node(std::ostream& text, const OrtKernelInfo* info) {
  text << get_text(api->KernelInfo_GetNodeName, info) << ' '
       << get_text(api->KernelInfo_GetOperatorDomain, info) << ' '
       << get_text(api->KernelInfo_GetOperatorType, info) << ' '
       << get<int>(api->KernelInfo_GetOperatorSinceVersion, info) << ' '
       << get<size_t>(api->KernelInfo_GetInputCount, info) << ' '
       << get<size_t>(api->KernelInfo_GetOutputCount, info) << ' '
       << get_text(api->KernelInfo_GetInputName, info, 1) << ' '
       << get_text(api->KernelInfo_GetOutputName, info, 0) << ' '
       << element_type(get<OrtTypeInfo*>(api->KernelInfo_GetInputTypeInfo, info, 0)) << ' '
       << element_type(get<OrtTypeInfo*>(api->KernelInfo_GetOutputTypeInfo, info, 0)) << ' ';
  for (size_t index = 0; index < 2; ++index) {
    int is_constant = 0;
    const auto* value =
        get<const OrtValue*>(api->KernelInfoGetConstantInput_tensor, info, index, &is_constant);
    text << (is_constant != 0 ? elements_of<float>(value)[0] : -1) << ' ';
  }
  auto* entries = get<OrtKeyValuePairs*>(api->KernelInfo_GetConfigEntries, info);
  text << (api->GetKeyValue(entries, "my.entry") != nullptr) << ' ';
  api->ReleaseKeyValuePairs(entries);
  get<OrtLoggingLevel>(api->Logger_GetLoggingSeverityLevel,
                       get<const OrtLogger*>(api->KernelInfo_GetLogger, info));
}

OrtStatus* report(void* kernel, OrtKernelContext* context) {
  const auto* input = get<const OrtValue*>(api->KernelContext_GetInput, context, 0);
  if (elements_of<float>(input)[0] < 0) {
    return api->CreateStatus(ORT_INVALID_ARGUMENT, "the number is negative");
  }
  const auto* memory = get<const OrtMemoryInfo*>(api->GetTensorMemoryInfo, input);
  auto* allocator = get<OrtAllocator*>(api->KernelContext_GetAllocator, context, memory);
  allocator->Free(allocator, get<void*>(api->KernelContext_GetScratchBuffer, context, memory, 64));
  api->ReleaseAllocator(allocator);
  const auto* logger = get<const OrtLogger*>(api->KernelContext_GetLogger, context);
  ok(api->Logger_LogMessage(logger, ORT_LOGGING_LEVEL_WARNING, "from the kernel", ORT_FILE,
                            __LINE__, "report"));

  std::ostringstream text;
  text << *static_cast<std::string*>(kernel)
       << get<size_t>(api->KernelContext_GetOutputCount, context) << ' '
       << (get<const OrtValue*>(api->KernelContext_GetInput, context, 2) == nullptr) << ' '
       << (get<void*>(api->KernelContext_GetGPUComputeStream, context) == nullptr);
  const int64_t one = 1;
  return api->FillStringTensorElement(
      get<OrtValue*>(api->KernelContext_GetOutput, context, 0, &one, 1), text.str().c_str(), 0);
}

/// Gives, as a string, all that it can learn about its node. Its third input is optional.
OrtCustomOp report_operator() {
  OrtCustomOp op = plain_operator();
  op.GetName = [](const OrtCustomOp*) { return "Report"; };
  op.GetInputTypeCount = [](const OrtCustomOp*) -> size_t { return 3; };
  op.GetInputCharacteristic = [](const OrtCustomOp*, size_t index) {
    return index < 2 ? INPUT_OUTPUT_REQUIRED : INPUT_OUTPUT_OPTIONAL;
  };
  op.GetOutputType = [](const OrtCustomOp*, size_t) {
    return ONNX_TENSOR_ELEMENT_DATA_TYPE_STRING;
  };
  op.CreateKernelV2 = [](const OrtCustomOp*, const OrtApi*, const OrtKernelInfo* info,
                         void** kernel) -> OrtStatus* {
    auto* copy = get<OrtKernelInfo*>(api->CopyKernelInfo, info);
    std::ostringstream text;
    describe_attributes(text, copy);
    describe_node(text, copy);
    api->ReleaseKernelInfo(copy);
    *kernel = new std::string(text.str());
    return nullptr;
  };
  op.KernelComputeV2 = report;
  op.KernelDestroy = [](void* kernel) { delete static_cast<std::string*>(kernel); };
  return op;
}

struct Domain {
  Domain() {
    for (const OrtCustomOp& op : operators) {
      ok(api->CustomOpDomain_Add(domain, &op));
    }
  }
  ~Domain() { api->ReleaseCustomOpDomain(domain); }
  Domain(const Domain&) = delete;
  Domain& operator=(const Domain&) = delete;

  std::array<OrtCustomOp, 3> operators = {
      total_operator<float, ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT>(),
      total_operator<int64_t, ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64>(), report_operator()};
  OrtCustomOpDomain* domain = get<OrtCustomOpDomain*>(api->CreateCustomOpDomain, "my");
};

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" OrtStatus* RegisterCustomOps(OrtSessionOptions* options, const OrtApiBase* base) {
  api = base->GetApi(ORT_API_VERSION);
  static const Domain domain;
  return api->AddCustomOpDomain(options, domain.domain);
}
