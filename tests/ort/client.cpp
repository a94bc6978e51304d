#include "client.h"

#include <algorithm>
#include <map>
#include <sstream>

namespace {

template <typename T>
std::vector<T> elements_of(const OrtValue* value, size_t count) {
  const auto* first = static_cast<const T*>(get<const void*>(api->GetTensorData, value));
  return {first, first + count};
}

std::vector<std::string> strings_of(const OrtValue* value, size_t count) {
  std::vector<std::string> strings;
  for (size_t index = 0; index < count; ++index) {
    std::string text(get<size_t>(api->GetStringTensorElementLength, value, index), ' ');
    ok(api->GetStringTensorElement(value, text.size(), index, text.data()));
    strings.push_back(text);
  }
  return strings;
}

void describe_shape(std::ostream& text, const OrtTensorTypeAndShapeInfo* info) {
  Sizes shape(get<size_t>(api->GetDimensionsCount, info));
  std::vector<const char*> names(shape.size());
  ok(api->GetDimensions(info, shape.data(), shape.size()));
  ok(api->GetSymbolicDimensions(info, names.data(), names.size()));
  text << get<ONNXTensorElementDataType>(api->GetTensorElementType, info) << shape << names;
}

void describe_tensor(std::ostream& text, const OrtValue* value) {
  auto* info = get<OrtTensorTypeAndShapeInfo*>(api->GetTensorTypeAndShape, value);
  describe_shape(text, info);
  const auto count = get<size_t>(api->GetTensorShapeElementCount, info);
  switch (get<ONNXTensorElementDataType>(api->GetTensorElementType, info)) {
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT:
      text << elements_of<float>(value, count);
      break;
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64:
      text << elements_of<int64_t>(value, count);
      break;
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_STRING:
      text << strings_of(value, count);
      break;
    default:
      const auto bytes = elements_of<uint8_t>(value, get<size_t>(api->GetTensorSizeInBytes, value));
      text << std::vector<int>(bytes.begin(), bytes.end());
  }
  api->ReleaseTensorTypeAndShapeInfo(info);
}

std::string describe_and_free(OrtTypeInfo* type) {
  std::string text = describe(type);
  api->ReleaseTypeInfo(type);
  return text;
}

}  // namespace

OrtEnv* environment() {
  static auto* made = get<OrtEnv*>(api->CreateEnv, ORT_LOGGING_LEVEL_FATAL, "client");
  return made;
}

OrtAllocator* allocator() {
  return get<OrtAllocator*>(api->GetAllocatorWithDefaultOptions);
}

std::string take_text(char* text) {
  std::string copy = text == nullptr ? "(null)" : text;
  ok(api->AllocatorFree(allocator(), text));
  return copy;
}

OrtValue* make_floats(const Sizes& shape, const std::vector<float>& values) {
  auto* value = get<OrtValue*>(api->CreateTensorAsOrtValue, allocator(), shape.data(), shape.size(),
                               ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT);
  std::ranges::copy(values, static_cast<float*>(get<void*>(api->GetTensorMutableData, value)));
  return value;
}

OrtValue* make_strings(const std::vector<const char*>& texts) {
  const auto count = static_cast<int64_t>(texts.size());
  auto* value = get<OrtValue*>(api->CreateTensorAsOrtValue, allocator(), &count, 1,
                               ONNX_TENSOR_ELEMENT_DATA_TYPE_STRING);
  ok(api->FillStringTensor(value, texts.data(), texts.size()));
  return value;
}

std::string describe(const OrtValue* value) {
  std::ostringstream text;
  if (get<int>(api->HasValue, value) == 0) {
    return "nothing";
  }
  if (get<int>(api->IsTensor, value) != 0) {
    describe_tensor(text, value);
    return text.str();
  }
  text << get<ONNXType>(api->GetValueType, value) << '(';
  for (size_t index = 0; index < get<size_t>(api->GetValueCount, value); ++index) {
    auto* part = get<OrtValue*>(api->GetValue, value, static_cast<int>(index), allocator());
    text << describe(part) << ';';
    api->ReleaseValue(part);
  }
  return text.str() + ')';
}

std::string describe(const OrtTypeInfo* type) {
  std::ostringstream text;
  const char* denotation = nullptr;
  const auto length = get<size_t>(api->GetDenotationFromTypeInfo, type, &denotation);
  text << get<ONNXType>(api->GetOnnxTypeFromTypeInfo, type) << std::string(denotation, length)
       << '(';
  if (const auto* tensor =
          get<const OrtTensorTypeAndShapeInfo*>(api->CastTypeInfoToTensorInfo, type)) {
    describe_shape(text, tensor);
  }
  if (const auto* sequence =
          get<const OrtSequenceTypeInfo*>(api->CastTypeInfoToSequenceTypeInfo, type)) {
    text << describe_and_free(get<OrtTypeInfo*>(api->GetSequenceElementType, sequence));
  }
  if (const auto* map = get<const OrtMapTypeInfo*>(api->CastTypeInfoToMapTypeInfo, type)) {
    text << get<ONNXTensorElementDataType>(api->GetMapKeyType, map) << ':'
         << describe_and_free(get<OrtTypeInfo*>(api->GetMapValueType, map));
  }
  if (const auto* optional =
          get<const OrtOptionalTypeInfo*>(api->CastTypeInfoToOptionalTypeInfo, type)) {
    text << describe_and_free(get<OrtTypeInfo*>(api->GetOptionalContainedTypeInfo, optional));
  }
  return text.str() + ')';
}

OrtSession* load(const char* path, const OrtSessionOptions* options) {
  return get<OrtSession*>(api->CreateSession, environment(), path, options);
}

void run(OrtSession* session, const std::vector<const char*>& input_names,
         const std::vector<OrtValue*>& inputs, const std::vector<const char*>& output_names,
         const OrtRunOptions* options) {
  std::vector<OrtValue*> outputs(output_names.size());
  ok(api->Run(session, options, input_names.data(), inputs.data(), inputs.size(),
              output_names.data(), outputs.size(), outputs.data()));
  for (OrtValue* input : inputs) {
    api->ReleaseValue(input);
  }
  for (size_t index = 0; index < outputs.size(); ++index) {
    show(output_names[index], describe(outputs[index]));
    api->ReleaseValue(outputs[index]);
  }
}

int main(int count, char** arguments) {
  const std::map<std::string, void (*)()> parts = {{"memory", show_memory},
                                                   {"tensors", show_tensors},
                                                   {"strings", show_strings},
                                                   {"containers", show_containers},
                                                   {"descriptions", show_descriptions},
                                                   {"options", show_options},
                                                   {"weights", show_weights},
                                                   {"runs", show_runs},
                                                   {"binding", show_binding},
                                                   {"devices", show_devices},
                                                   {"operators", show_operators},
                                                   {"gpu", show_gpu}};
  std::cerr << api->GetBuildInfoString() << '\n';
  if (count != 2) {
    return 1;
  }
  parts.at(arguments[1])();
  api->ReleaseEnv(environment());
}
