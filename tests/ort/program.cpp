// An ordinary program on ONNX Runtime's C++ interface: program MODEL ROWS

#include <onnxruntime_cxx_api.h>

#include <cmath>
#include <iostream>
#include <vector>

int main(int count, char** arguments) {
  if (count != 3) {
    return 1;
  }
  std::cerr << Ort::GetBuildInfoString() << '\n';
  const Ort::Env environment(ORT_LOGGING_LEVEL_WARNING, "program");
  Ort::SessionOptions options;
  options.SetIntraOpNumThreads(1).SetGraphOptimizationLevel(ORT_ENABLE_ALL);
  Ort::Session session(environment, arguments[1], options);

  const Ort::AllocatorWithDefaultOptions allocator;
  const Ort::AllocatedStringPtr input_name = session.GetInputNameAllocated(0, allocator);
  const std::string output_name = session.GetOutputNames()[0];
  std::vector<int64_t> shape = session.GetInputTypeInfo(0).GetTensorTypeAndShapeInfo().GetShape();
  shape[0] = std::stoi(arguments[2]);
  Ort::Value input = Ort::Value::CreateTensor<float>(allocator, shape.data(), shape.size());
  for (size_t index = 0; index < input.GetTensorTypeAndShapeInfo().GetElementCount(); ++index) {
    input.GetTensorMutableData<float>()[index] = std::sin(static_cast<float>(index));
  }

  const char* const from = input_name.get();
  const char* const to = output_name.c_str();
  const std::vector<Ort::Value> outputs = session.Run(Ort::RunOptions(), &from, &input, 1, &to, 1);
  for (size_t index = 0; index < outputs[0].GetTensorTypeAndShapeInfo().GetElementCount();
       ++index) {
    std::cout << outputs[0].GetTensorData<float>()[index] << '\n';
  }
  try {
    session.Run(Ort::RunOptions(), &to, &input, 1, &to, 1);
  } catch (const Ort::Exception& error) {
    return error.GetOrtErrorCode() == ORT_INVALID_ARGUMENT ? 0 : 1;
  }
  return 1;
}
