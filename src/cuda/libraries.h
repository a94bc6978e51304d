#pragma once

// NVIDIA's libraries, loaded when they are first needed. Only what Tenon calls is declared, so the
// build needs no toolkit. Handles are opaque pointers, and every status is an int that is 0 on
// success.

#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include "base/types.h"

namespace tenon::cuda {

struct Driver {
  static constexpr int out_of_memory = 2;
  static constexpr int attribute_multiprocessors = 16;
  static constexpr int attribute_major = 75;
  static constexpr int attribute_minor = 76;
  static constexpr int attribute_shared_bytes = 97;
  static constexpr int function_shared_bytes = 8;
  static constexpr int pointer_on_device = 3;
  static constexpr unsigned host_memory_mapped = 2;

  static constexpr unsigned stream_non_blocking = 1;
  static constexpr int capture_relaxed = 2;
  static constexpr int launch_cluster = 4;
  static constexpr int launch_early = 6;

  /// CUlaunchAttribute.
  struct LaunchAttribute {
    int kind;
    alignas(8) std::array<unsigned, 16> value;
  };
  /// CUlaunchConfig.
  struct LaunchConfig {
    std::array<unsigned, 3> blocks;
    std::array<unsigned, 3> threads;
    unsigned shared_bytes;
    void* stream;
    LaunchAttribute* attributes;
    unsigned attribute_count;
  };
  /// CUDA_KERNEL_NODE_PARAMS_v1.
  struct KernelNode {
    void* function;
    std::array<unsigned, 3> blocks;
    std::array<unsigned, 3> threads;
    unsigned shared_bytes;
    void** arguments;
    void** extra;
  };
  /// CUgraphEdgeData.
  using Edge = std::array<unsigned char, 8>;

  /// As 13000 for CUDA 13.0.
  int version = 0;

  int (*get_error_string)(int status, const char** text);
  int (*device_count)(int* count);
  int (*device_get)(int* device, int ordinal);
  int (*device_name)(char* name, int length, int device);
  int (*device_attribute)(int* value, int attribute, int device);
  int (*device_memory)(size_t* bytes, int device);
  int (*retain_primary_context)(void** context, int device);
  int (*push_context)(void* context);
  int (*pop_context)(void** context);
  int (*allocate)(void** address, size_t bytes);
  int (*free)(void* address);
  int (*allocate_host)(void** address, size_t bytes, unsigned flags);
  int (*free_host)(void* address);
  int (*copy)(void* target, const void* source, size_t bytes, void* stream);
  int (*synchronize_context)();
  int (*pointer_attribute)(void* value, int attribute, const void* address);
  int (*create_stream)(void** stream, unsigned flags);
  int (*destroy_stream)(void* stream);
  int (*synchronize_stream)(void* stream);
  int (*load_module)(void** module, const void* image);
  int (*get_function)(void** function, void* module, const char* name);
  int (*set_function)(void* function, int attribute, int value);
  int (*encode_tensor_map)(void* map, int type, unsigned rank, void* data,
                           const std::uint64_t* sizes, const std::uint64_t* strides,
                           const unsigned* box, const unsigned* steps, int interleave, int swizzle,
                           int promotion, int fill);
  int (*encode_window_map)(void* map, int type, unsigned rank, void* data,
                           const std::uint64_t* sizes, const std::uint64_t* strides,
                           const int* lower_corner, const int* upper_corner, unsigned channels,
                           unsigned pixels, const unsigned* steps, int interleave, int swizzle,
                           int promotion, int fill);
  int (*launch)(const LaunchConfig* config, void* function, void** arguments, void** extra);
  int (*is_capturing)(void* stream, int* status);
  int (*begin_capture)(void* stream, int mode);
  int (*end_capture)(void* stream, void** graph);
  int (*create_graph)(void** graph, unsigned flags);
  int (*destroy_graph)(void* graph);
  int (*add_kernel_node)(void** node, void* graph, void* const* after, size_t count,
                         const KernelNode* kernel);
  int (*add_graph_node)(void** node, void* graph, void* const* after, size_t count, void* child);
  int (*set_kernel_node)(void* node, int attribute, const void* value);
  /// Null before CUDA 12.3.
  int (*add_edges)(void* graph, void* const* from, void* const* to, const Edge* edges,
                   size_t count);
  int (*instantiate_graph)(void** executable, void* graph, unsigned long long flags);
  int (*destroy_executable)(void* executable);
  int (*launch_graph)(void* executable, void* stream);

  /// Throws unless the status is success. `action` completes "cannot ...".
  void check(int status, const char* action) const;
};

struct Nvrtc {
  std::string path;
  std::string version;

  int (*create_program)(void** program, const char* source, const char* name, int header_count,
                        const char* const* headers, const char* const* header_names);
  int (*compile)(void* program, int option_count, const char* const* options);
  int (*log_size)(void* program, size_t* bytes);
  int (*log)(void* program, char* text);
  int (*cubin_size)(void* program, size_t* bytes);
  int (*cubin)(void* program, char* image);
  int (*destroy_program)(void** program);
};

struct BlasLt {
  /// cublasLtMatmulHeuristicResult_t.
  struct Choice {
    std::array<std::uint64_t, 8> algorithm;
    size_t workspace_bytes;
    int status;
    float waves;
    std::array<int, 4> reserved;
  };

  std::string path;
  size_t version = 0;

  const char* (*status_string)(int status);
  int (*create)(void** handle);
  int (*create_matmul)(void** matmul, int compute_type, int scale_type);
  int (*set_matmul)(void* matmul, int attribute, const void* value, size_t bytes);
  int (*destroy_matmul)(void* matmul);
  int (*create_layout)(void** layout, int type, std::uint64_t rows, std::uint64_t columns,
                       int64_t leading);
  int (*set_layout)(void* layout, int attribute, const void* value, size_t bytes);
  int (*destroy_layout)(void* layout);
  int (*create_preference)(void** preference);
  int (*set_preference)(void* preference, int attribute, const void* value, size_t bytes);
  int (*destroy_preference)(void* preference);
  int (*choose)(void* handle, void* matmul, void* a, void* b, void* c, void* d, void* preference,
                int wanted, Choice* choices, int* found);
  int (*matmul)(void* handle, void* matmul, const void* alpha, const void* a, void* a_layout,
                const void* b, void* b_layout, const void* beta, const void* c, void* c_layout,
                void* d, void* d_layout, const void* algorithm, void* workspace,
                size_t workspace_bytes, void* stream);

  void check(int status, const char* action) const;
};

/// Each throws if its library cannot be used, saying what was sought and how to get it.
const Driver& driver();
const Nvrtc& nvrtc();
const BlasLt& blas_lt();

void add_library_folders(const std::vector<std::string>& folders);

}  // namespace tenon::cuda
