// `call_cost MODEL ORT_LIBRARY THREADS ROUNDS` times a model from "x", float32[1,16], to "y", in
// Tenon and in ONNX Runtime by turns. It prints the two times of a call for each round.

#include <dlfcn.h>
#include <tenon/tenon.h>

#include <array>
#include <chrono>
#include <cstdio>
#include <stdexcept>

namespace {

/// As much of ONNX Runtime's C interface as this needs: a table of functions, taken by position.
class Ort {
 public:
  enum Slot : std::uint8_t {
    create_env = 3,
    create_session = 7,
    run = 9,
    create_session_options = 10,
    set_intra_op_num_threads = 24,
    create_tensor_with_data = 49,
    create_cpu_memory_info = 69,
    release_value = 96,
  };

  explicit Ort(const char* path) {
    using GetApi = void** (*)(std::uint32_t version);
    void* library = dlopen(path, RTLD_NOW);
    if (library == nullptr) {
      throw std::runtime_error(dlerror());
    }
    table_ = (*reinterpret_cast<GetApi* (*)()>(dlsym(library, "OrtGetApiBase"))())(16);
  }

  template <typename... Arguments>
  void call(Slot slot, Arguments... arguments) const {
    if (reinterpret_cast<void* (*)(Arguments...)>(table_[slot])(arguments...) != nullptr) {
      throw std::runtime_error("ONNX Runtime failed in function " + std::to_string(slot));
    }
  }

  void release(void* value) const {
    reinterpret_cast<void (*)(void*)>(table_[release_value])(value);
  }

 private:
  void** table_;
};

template <typename Call>
double seconds_per_call(Call call) {
  constexpr int calls = 100'000;
  const auto start = std::chrono::steady_clock::now();
  for (int index = 0; index < calls; ++index) {
    call();
  }
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count() / calls;
}

}  // namespace

int main(int /*count*/, char** arguments) {
  const int threads = std::stoi(arguments[3]);
  tenon::Tensor x = tenon::Tensor::from({1, 16}, std::vector<float>(16, 1));
  const tenon::Session session(arguments[1], {.threads = threads});
  const tenon::NamedTensors inputs = {{"x", x}};

  const Ort ort(arguments[2]);
  void* environment = nullptr;
  void* options = nullptr;
  void* peer = nullptr;
  void* memory = nullptr;
  void* input = nullptr;
  ort.call(Ort::create_env, 3, "bench", &environment);
  ort.call(Ort::create_session_options, &options);
  ort.call(Ort::set_intra_op_num_threads, options, threads);
  ort.call(Ort::create_session, environment, arguments[1], options, &peer);
  ort.call(Ort::create_cpu_memory_info, 1, 0, &memory);
  ort.call(Ort::create_tensor_with_data, memory, x.data(), x.byte_size(), x.shape().data(),
           size_t{2}, 1, &input);
  const std::array names = {"x", "y"};

  for (int round = 0; round < std::stoi(arguments[4]); ++round) {
    const double ours = seconds_per_call([&] { session.run(inputs); });
    const double theirs = seconds_per_call([&] {
      void* output = nullptr;
      ort.call(Ort::run, peer, nullptr, &names[0], &input, size_t{1}, &names[1], size_t{1},
               &output);
      ort.release(output);
    });
    std::printf("%g %g\n", ours, theirs);
  }
}
