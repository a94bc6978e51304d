// A Windows client of ONNX Runtime's C ABI, which gives it every kind of path in wide characters.
// test_windows.py sets its working folder up, and checks what it prints and writes.

#ifdef _WIN32

#include <onnxruntime_cxx_api.h>

#include <array>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <iterator>
#include <thread>

namespace {

std::string read_file(const std::filesystem::path& path) {
  std::ifstream file(path, std::ios::binary);
  return {std::istreambuf_iterator<char>(file), {}};
}

void run(Ort::Session& session) {
  std::array<float, 3> x = {1, 2, 3};
  const std::array<int64_t, 2> shape = {1, 3};
  const Ort::MemoryInfo memory = Ort::MemoryInfo::CreateCpu(OrtArenaAllocator, OrtMemTypeDefault);
  const Ort::Value input = Ort::Value::CreateTensor(memory, x.data(), 3, shape.data(), 2);
  const char* const input_name = "x";
  const char* const output_name = "y";
  const std::vector<Ort::Value> y = session.Run({}, &input_name, &input, 1, &output_name, 1);
  std::cout << y[0].GetTensorData<float>()[0] << ' ' << y[0].GetTensorData<float>()[1] << '\n';
}

void run_file(const Ort::Env& environment, const wchar_t* path,
              const Ort::SessionOptions& options = {}) {
  try {
    Ort::Session session(environment, path, options);
    run(session);
  } catch (const Ort::Exception& error) {
    std::cout << error.GetOrtErrorCode() << ' ' << error.what() << '\n';
  }
}

void write_files(const Ort::Env& environment) {
  Ort::SessionOptions options;
  options.SetOptimizedModelFilePath(L"größe 🪚\\更快.onnx");
  options.EnableProfiling(L"größe 🪚\\след");
  Ort::Session session(environment, L"größe 🪚\\模型.onnx", options);
  run(session);
  std::cout << session.EndProfilingAllocated(Ort::AllocatorWithDefaultOptions()).get() << '\n';
  run_file(environment, L"größe 🪚/更快.onnx");
}

void give_external_data(const Ort::Env& environment) {
  const std::string model = read_file(L"größe 🪚\\模型.onnx");
  std::string weights = read_file(L"größe 🪚\\βάρη.bin");
  Ort::SessionOptions in_memory;
  in_memory.AddExternalInitializersFromFilesInMemory({L"βάρη.bin"}, {weights.data()},
                                                     {weights.size()});
  Ort::SessionOptions by_folder;
  by_folder.AddConfigEntry("session.model_external_initializers_file_folder_path", "größe 🪚");
  for (const Ort::SessionOptions* options : {&in_memory, &by_folder}) {
    Ort::Session session(environment, model.data(), model.size(), *options);
    run(session);
  }
}

}  // namespace

int main() {
  const Ort::Env environment(ORT_LOGGING_LEVEL_FATAL);
  // On a thread that ends, and so frees what the library kept for it.
  std::thread([&] { run_file(environment, L"größe 🪚\\模型.onnx"); }).join();
  write_files(environment);
  give_external_data(environment);
  Ort::SessionOptions with_library;
  with_library.RegisterCustomOpsLibrary(L"größe 🪚/演算.dll");
  run_file(environment, L"größe 🪚\\模型.onnx", with_library);
  run_file(environment, L"größe 🪚\\不在.onnx");
  run_file(environment, L"größe 🪚");
}

#endif
