#pragma once

// NVIDIA's libraries, loaded when they are first needed. Only what Tenon calls is declared, so the
// build needs no toolkit. Handles are opaque pointers, and every status is an int that is 0 on
// success. Each number and structure has NVIDIA's name above it, by which a test finds it in the
// toolkit's headers.

#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include "base/types.h"

namespace tenon::cuda {

struct Driver {
  /// CUDA_ERROR_OUT_OF_MEMORY
  static constexpr int out_of_memory = 2;
  /// CU_DEVICE_ATTRIBUTE_CLOCK_RATE
  static constexpr int attribute_clock = 13;
  /// CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE
  static constexpr int attribute_memory_clock = 36;
  /// CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH
  static constexpr int attribute_bus_bits = 37;
  /// CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT
  static constexpr int attribute_multiprocessors = 16;
  /// CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR
  static constexpr int attribute_major = 75;
  /// CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR
  static constexpr int attribute_minor = 76;
  /// CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN
  static constexpr int attribute_shared_bytes = 97;
  /// CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
  static constexpr int function_shared_bytes = 8;
  /// CU_POINTER_ATTRIBUTE_DEVICE_POINTER
  static constexpr int pointer_on_device = 3;
  /// CU_MEMHOSTALLOC_DEVICEMAP
  static constexpr unsigned host_memory_mapped = 2;

  /// CU_STREAM_NON_BLOCKING
  static constexpr unsigned stream_non_blocking = 1;
  /// CU_STREAM_CAPTURE_MODE_RELAXED
  static constexpr int capture_relaxed = 2;
  /// CU_STREAM_CAPTURE_STATUS_NONE
  static constexpr int not_capturing = 0;
  /// CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION
  static constexpr int launch_cluster = 4;
  /// CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION
  static constexpr int launch_early = 6;
  /// CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC
  static constexpr int early_port = 1;
  /// CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC
  static constexpr int early_edge = 1;

  /// CU_TENSOR_MAP_DATA_TYPE_UINT8
  static constexpr int map_uint8 = 0;
  /// CU_TENSOR_MAP_DATA_TYPE_UINT16
  static constexpr int map_uint16 = 1;
  /// CU_TENSOR_MAP_DATA_TYPE_FLOAT32
  static constexpr int map_float32 = 7;
  /// CU_TENSOR_MAP_DATA_TYPE_TFLOAT32
  static constexpr int map_tf32 = 11;
  /// CU_TENSOR_MAP_INTERLEAVE_NONE
  static constexpr int interleave_none = 0;
  /// CU_TENSOR_MAP_SWIZZLE_32B
  static constexpr int swizzle_32_bytes = 1;
  /// CU_TENSOR_MAP_SWIZZLE_64B
  static constexpr int swizzle_64_bytes = 2;
  /// CU_TENSOR_MAP_SWIZZLE_128B
  static constexpr int swizzle_128_bytes = 3;
  /// CU_TENSOR_MAP_L2_PROMOTION_L2_256B
  static constexpr int promote_256_bytes = 3;
  /// CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE
  static constexpr int fill_with_zeros = 0;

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
  struct Edge {
    unsigned char from_port;
    unsigned char to_port;
    unsigned char type;
    std::array<unsigned char, 5> reserved{};
  };

  /// As 13000 for CUDA 13.0.
  int version = 0;
  /// The fork_generation() that started it.
  int generation = 0;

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

  /// CUDA does not survive a fork, so a child may call nothing.
  bool is_inherited() const;
  /// Throws if it is.
  void require_own() const;
  /// Throws unless the status is success. `action` completes "cannot ...".
  void check(int status, const char* action) const;
};

struct Nvrtc {
  std::string path;
  std::string version;
  /// Whether its wgmma multiplies uint8 by int8.
  bool mixes_signs;
  /// The compute capabilities that it compiles for, in rising order, as 90 for 9.0.
  std::vector<int> capabilities;

  int (*create_program)(void** program, const char* source, const char* name, int header_count,
                        const char* const* headers, const char* const* header_names);
  int (*compile)(void* program, int option_count, const char* const* options);
  int (*log_size)(void* program, size_t* bytes);
  int (*log)(void* program, char* text);
  int (*cubin_size)(void* program, size_t* bytes);
  int (*cubin)(void* program, char* image);
  int (*ptx_size)(void* program, size_t* bytes);
  int (*ptx)(void* program, char* text);
  int (*destroy_program)(void** program);
};

struct BlasLt {
  /// CUDA_R_32F
  static constexpr int real_float32 = 0;
  /// CUDA_R_64F
  static constexpr int real_float64 = 1;
  /// CUDA_R_16F
  static constexpr int real_float16 = 2;
  /// CUDA_R_16BF
  static constexpr int real_bfloat16 = 14;
  /// CUBLAS_COMPUTE_32F
  static constexpr int compute_float32 = 68;
  /// CUBLAS_COMPUTE_64F
  static constexpr int compute_float64 = 70;
  /// CUBLAS_COMPUTE_32F_FAST_TF32
  static constexpr int compute_tf32 = 77;
  /// CUBLAS_OP_N
  static constexpr std::int32_t as_stored = 0;
  /// CUBLAS_OP_T
  static constexpr std::int32_t transposed = 1;
  /// CUBLASLT_MATMUL_DESC_TRANSA
  static constexpr int matmul_transpose_a = 3;
  /// CUBLASLT_MATMUL_DESC_TRANSB
  static constexpr int matmul_transpose_b = 4;
  /// CUBLASLT_MATMUL_DESC_EPILOGUE
  static constexpr int matmul_epilogue = 7;
  /// CUBLASLT_MATMUL_DESC_BIAS_POINTER
  static constexpr int matmul_bias = 8;
  /// CUBLASLT_EPILOGUE_DEFAULT
  static constexpr std::uint32_t epilogue_plain = 1;
  /// CUBLASLT_EPILOGUE_BIAS
  static constexpr std::uint32_t epilogue_bias = 4;
  /// CUBLASLT_EPILOGUE_GELU
  static constexpr std::uint32_t epilogue_gelu_tanh = 32;
  /// CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT
  static constexpr int layout_batch_count = 5;
  /// CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET
  static constexpr int layout_batch_stride = 6;
  /// CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES
  static constexpr int preference_workspace = 1;
  /// CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK
  static constexpr int preference_reductions = 3;
  /// CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES
  static constexpr int preference_alignment_a = 5;
  /// CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE
  static constexpr std::uint32_t reduce_in_compute_type = 2;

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
