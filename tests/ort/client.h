#pragma once

// A client of ONNX Runtime's C ABI, built against its own header and library. It prints all that it
// learns, and tests/python/drop_in/test_c_abi.py compares what it prints on the two libraries.

#include <onnxruntime_c_api.h>

#include <cstdint>
#include <cstdlib>
#include <iostream>
#include <string>
#include <vector>

inline const OrtApi* api = OrtGetApiBase()->GetApi(ORT_API_VERSION);

using Sizes = std::vector<int64_t>;

inline void ok(OrtStatus* status) {
  if (status != nullptr) {
    std::cerr << "a call failed: " << api->GetErrorMessage(status) << '\n';
    std::exit(1);
  }
}

/// The status's code, or 0.
inline int code_of(OrtStatus* status) {
  const int code = status == nullptr ? 0 : api->GetErrorCode(status);
  api->ReleaseStatus(status);
  return code;
}

/// For failures to which the two libraries may give different codes.
inline bool fails(OrtStatus* status) {
  return code_of(status) != 0;
}

/// Calls a function whose last parameter is its result.
template <typename Result, typename Function, typename... Arguments>
Result get(Function function, Arguments... arguments) {
  // The second one shows up a write that is too wide.
  Result results[2] = {};
  ok(function(arguments..., results));
  if (results[1] != Result{}) {
    std::abort();
  }
  return results[0];
}

template <typename T>
std::ostream& operator<<(std::ostream& stream, const std::vector<T>& values) {
  stream << '[';
  for (const T& value : values) {
    stream << value << ',';
  }
  return stream << ']';
}

template <typename... Values>
void show(const Values&... values) {
  ((std::cout << values << ' '), ...);
  std::cout << '\n';
}

OrtEnv* environment();
OrtAllocator* allocator();
/// Frees what the default allocator gave.
std::string take_text(char* text);

OrtValue* make_floats(const Sizes& shape, const std::vector<float>& values);
OrtValue* make_strings(const std::vector<const char*>& texts);
/// The type, shape and elements of any value on the host.
std::string describe(const OrtValue* value);
std::string describe(const OrtTypeInfo* type);

/// The models are in the working folder.
OrtSession* load(const char* path, const OrtSessionOptions* options = nullptr);
/// Shows the outputs, and frees the inputs.
void run(OrtSession* session, const std::vector<const char*>& input_names,
         const std::vector<OrtValue*>& inputs, const std::vector<const char*>& output_names,
         const OrtRunOptions* options = nullptr);

// The parts of the transcript.
void show_memory();
void show_tensors();
void show_strings();
void show_containers();
void show_descriptions();
void show_options();
void show_weights();
void show_runs();
void show_binding();
void show_devices();
void show_operators();
void show_gpu();
