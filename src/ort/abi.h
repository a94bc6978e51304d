#pragma once

// The structures and numbers of ONNX Runtime's C ABI that callers see. All its other types are
// opaque, and are classes of ours.

#include <cstddef>
#include <cstdint>

namespace tenon::ort {

struct KernelContext;
struct KernelInfo;
struct MemoryInfo;
struct Options;
struct Pairs;
struct Status;
struct ThreadingOptions;
struct Value;

/// Any function of the table.
using Function = void (*)();

struct ApiBase {
  const Function* (*table)(std::uint32_t version);
  const char* (*version)();
};

// These are C enums, which have the size of an int.
// NOLINTBEGIN(performance-enum-size)
enum class StatusCode : int {
  fail = 1,
  invalid_argument = 2,
  no_such_file = 3,
  runtime_exception = 6,
  invalid_protobuf = 7,
  not_implemented = 9,
  invalid_graph = 10,
  provider_failure = 11,
  load_canceled = 12,
};
enum class ValueKind : int { unknown = 0, tensor = 1, sequence = 2, map = 3, optional = 6 };
enum class Severity : int { verbose, info, warning, error, fatal };
enum class Hardware : int { cpu, gpu };
enum class Presence : int { required, optional, variadic };
/// ONNX's numbers for element types, but for the last few. See element_type_from().
enum class TypeNumber : int { undefined };
// NOLINTEND(performance-enum-size)

using LoggingFunction = void (*)(void* parameter, Severity severity, const char* category,
                                 const char* log_id, const char* place, const char* message);
using RunCallback = void (*)(void* user_data, Value** outputs, size_t count, Status* status);
using RegisterFunction = Status* (*)(Options* options, const ApiBase* base);

/// A caller's own has only the members of its version.
struct Allocator {
  std::uint32_t version;
  void* (*allocate)(Allocator*, size_t bytes);
  void (*free)(Allocator*, void* memory);
  const MemoryInfo* (*info)(const Allocator*);
  // From version 18.
  void* (*reserve)(Allocator*, size_t bytes);
  // From version 23.
  Status* (*statistics)(const Allocator*, Pairs** out);
  void* (*allocate_on_stream)(Allocator*, size_t bytes, void* stream);
  // From version 25.
  Status* (*shrink)(Allocator*);
};

/// A caller's operator, which has only the members of its version. Later ones give hints.
struct NativeOperator {
  using Self = const NativeOperator*;

  std::uint32_t version;
  void* (*create_kernel)(Self, const Function* table, const KernelInfo*);
  const char* (*name)(Self);
  const char* (*provider)(Self);
  TypeNumber (*input_type)(Self, size_t index);
  size_t (*input_count)(Self);
  TypeNumber (*output_type)(Self, size_t index);
  size_t (*output_count)(Self);
  void (*compute)(void* kernel, KernelContext*);
  void (*destroy_kernel)(void* kernel);
  // From version 8.
  Presence (*input_presence)(Self, size_t index);
  Presence (*output_presence)(Self, size_t index);
  // From version 13.
  int (*input_memory_type)(Self, size_t index);
  // From version 14.
  int (*least_variadic_inputs)(Self);
  int (*variadic_inputs_are_alike)(Self);
  int (*least_variadic_outputs)(Self);
  int (*variadic_outputs_are_alike)(Self);
  // From version 16.
  Status* (*try_create_kernel)(Self, const Function* table, const KernelInfo*, void** kernel);
  Status* (*try_compute)(void* kernel, KernelContext*);
  // From version 17.
  Function infer_shapes;
  int (*first_opset)(Self);
  int (*last_opset)(Self);
};

/// The first form of the CUDA provider's options. Later members tune ONNX Runtime.
struct CudaFields {
  int device_id;
  int convolution_search;
  size_t memory_limit;
  int arena_strategy;
  int copies_in_default_stream;
  int has_stream;
  void* stream;
};

struct EnvironmentFields {
  std::uint32_t version;
  Severity severity;
  const char* log_id;
  LoggingFunction logging_function;
  void* logging_parameter;
  const ThreadingOptions* threading;
  const Pairs* entries;
};

}  // namespace tenon::ort
