#include "cuda/driver/libraries.h"

#include <algorithm>
#include <mutex>

#include "base/error.h"
#include "base/os/files.h"
#include "base/os/shared_library.h"
#include "base/text/text.h"
#include "base/threads/fork.h"

namespace tenon::cuda {
namespace {

constexpr int oldest_major = 12;
constexpr int newest_major = 13;
/// The first that has all of Hopper's instructions.
constexpr std::pair oldest_nvrtc(12, 1);

std::mutex folders_mutex;
std::vector<std::string> added_folders;

/// In their order. An empty one stands for the system's library path. That comes after the wheels,
/// whose versions the package pins.
std::vector<std::string> search_folders() {
  const std::lock_guard lock(folders_mutex);
  std::vector<std::string> folders = split(environment_variable("TENON_CUDA_LIBRARY_PATH"), ':');
  std::erase(folders, "");
  folders.insert(folders.end(), added_folders.begin(), added_folders.end());
  folders.emplace_back();
  for (const std::string& root :
       {environment_variable("CUDA_HOME"), std::string("/usr/local/cuda")}) {
    if (!root.empty() && std::ranges::count(folders, root + "/lib64") == 0) {
      folders.push_back(root + "/lib64");
    }
  }
  return folders;
}

/// Code from a newer major version than the driver's does not load.
int usable_major() {
  try {
    return std::min(driver().version / 1000, newest_major);
  } catch (const Error&) {
    return newest_major;  // With no driver, kernels are only compiled.
  }
}

/// The first copy that loads, and against which `objection` has nothing to say.
SharedLibrary open_toolkit_library(const char* title, const char* stem,
                                   std::string (*objection)(const SharedLibrary&) = nullptr) {
  const int best_major = usable_major();
  std::vector<std::string> names;
  for (int major = best_major; major >= oldest_major; --major) {
    names.push_back(fmt::format("{}.so.{}", stem, major));
  }
  std::vector<std::string> places;
  std::vector<std::string> objections;
  std::string failure;
  for (const std::string& folder : search_folders()) {
    places.push_back(folder.empty() ? "the library path" : folder);
    for (const std::string& name : names) {
      SharedLibrary library({folder.empty() ? name : fmt::format("{}/{}", folder, name)});
      if (!library.is_loaded()) {
        failure = failure.empty() ? library.failures().front() : failure;
      } else if (std::string fault = objection ? objection(library) : ""; !fault.empty()) {
        objections.push_back(std::move(fault));
      } else {
        return library;
      }
    }
  }
  fail(ErrorCode::device_unavailable,
       "{} was not found. Tenon sought {} in {} ({}). "
       "Run `pip install 'tenon-runtime[{}]'`, or install the CUDA {} toolkit and set CUDA_HOME.",
       title, join(names, " and "), join(places, ", "),
       objections.empty() ? failure : join(objections, "; "), best_major == 12 ? "cuda12" : "cuda",
       best_major);
}

std::pair<int, int> version_of_nvrtc(const SharedLibrary& library) {
  int (*get_version)(int* major, int* minor) = nullptr;
  library.bind(get_version, "nvrtcVersion");
  std::pair version(0, 0);
  get_version(&version.first, &version.second);
  return version;
}

std::string object_to_old_nvrtc(const SharedLibrary& library) {
  const auto [major, minor] = version_of_nvrtc(library);
  return std::pair(major, minor) >= oldest_nvrtc
             ? ""
             : fmt::format("{} is version {}.{}, and {}.{} or newer is needed", library.path(),
                           major, minor, oldest_nvrtc.first, oldest_nvrtc.second);
}

std::vector<int> capabilities_of_nvrtc(const SharedLibrary& library) {
  int (*count_capabilities)(int* count) = nullptr;
  int (*list_capabilities)(int* capabilities) = nullptr;
  library.bind(count_capabilities, "nvrtcGetNumSupportedArchs");
  library.bind(list_capabilities, "nvrtcGetSupportedArchs");
  int count = 0;
  count_capabilities(&count);
  std::vector<int> capabilities(count);
  list_capabilities(capabilities.data());
  return capabilities;
}

void bind_graphs(const SharedLibrary& library, Driver& api) {
  library.bind(api.is_capturing, "cuStreamIsCapturing");
  library.bind(api.begin_capture, "cuStreamBeginCapture_v2");
  library.bind(api.end_capture, "cuStreamEndCapture");
  library.bind(api.create_graph, "cuGraphCreate");
  library.bind(api.destroy_graph, "cuGraphDestroy");
  library.bind(api.add_kernel_node, "cuGraphAddKernelNode");
  library.bind(api.add_graph_node, "cuGraphAddChildGraphNode");
  library.bind(api.set_kernel_node, "cuGraphKernelNodeSetAttribute");
  library.bind(api.instantiate_graph, "cuGraphInstantiateWithFlags");
  library.bind(api.destroy_executable, "cuGraphExecDestroy");
  library.bind(api.launch_graph, "cuGraphLaunch");
  if (api.version >= 12030) {
    library.bind(api.add_edges, "cuGraphAddDependencies_v2");
  }
}

Driver load_driver() {
  const SharedLibrary library({"libcuda.so.1"});
  if (!library.is_loaded()) {
    fail(ErrorCode::device_unavailable,
         "the NVIDIA driver was not found. Tenon sought libcuda.so.1 on the library path ({}). "
         "Install the driver (525 or newer), or start the container with --gpus all.",
         library.failures().front());
  }
  Driver api{};
  api.generation = fork_generation();
  int (*initialize)(unsigned flags) = nullptr;
  int (*get_version)(int* version) = nullptr;
  library.bind(initialize, "cuInit");
  library.bind(get_version, "cuDriverGetVersion");
  library.bind(api.get_error_string, "cuGetErrorString");
  if (const int status = initialize(0); status != 0) {
    const char* text = nullptr;
    api.get_error_string(status, &text);
    fail(ErrorCode::device_unavailable,
         "the NVIDIA driver cannot start: {} (error {}). Check that nvidia-smi lists a card, and "
         "that CUDA_VISIBLE_DEVICES does not hide it.",
         text == nullptr ? "unknown error" : text, status);
  }
  api.check(get_version(&api.version), "read the driver's version");
  if (api.version < oldest_major * 1000) {
    fail(ErrorCode::device_unavailable,
         "the NVIDIA driver is for CUDA {}, and Tenon needs {}. Install driver 525 or newer.",
         api.version / 1000, oldest_major);
  }
  library.bind(api.device_count, "cuDeviceGetCount");
  library.bind(api.device_get, "cuDeviceGet");
  library.bind(api.device_name, "cuDeviceGetName");
  library.bind(api.device_attribute, "cuDeviceGetAttribute");
  library.bind(api.device_memory, "cuDeviceTotalMem_v2");
  library.bind(api.retain_primary_context, "cuDevicePrimaryCtxRetain");
  library.bind(api.push_context, "cuCtxPushCurrent_v2");
  library.bind(api.pop_context, "cuCtxPopCurrent_v2");
  library.bind(api.allocate, "cuMemAlloc_v2");
  library.bind(api.free, "cuMemFree_v2");
  library.bind(api.allocate_host, "cuMemHostAlloc");
  library.bind(api.free_host, "cuMemFreeHost");
  library.bind(api.copy, "cuMemcpyAsync");
  library.bind(api.synchronize_context, "cuCtxSynchronize");
  library.bind(api.pointer_attribute, "cuPointerGetAttribute");
  library.bind(api.create_stream, "cuStreamCreate");
  library.bind(api.destroy_stream, "cuStreamDestroy_v2");
  library.bind(api.synchronize_stream, "cuStreamSynchronize");
  library.bind(api.load_module, "cuModuleLoadData");
  library.bind(api.get_function, "cuModuleGetFunction");
  library.bind(api.set_function, "cuFuncSetAttribute");
  library.bind(api.encode_tensor_map, "cuTensorMapEncodeTiled");
  library.bind(api.encode_window_map, "cuTensorMapEncodeIm2col");
  library.bind(api.launch, "cuLaunchKernelEx");
  bind_graphs(library, api);
  return api;
}

Nvrtc load_nvrtc() {
  const SharedLibrary library = open_toolkit_library("NVRTC", "libnvrtc", object_to_old_nvrtc);
  Nvrtc api{};
  library.bind(api.create_program, "nvrtcCreateProgram");
  library.bind(api.compile, "nvrtcCompileProgram");
  library.bind(api.log_size, "nvrtcGetProgramLogSize");
  library.bind(api.log, "nvrtcGetProgramLog");
  library.bind(api.cubin_size, "nvrtcGetCUBINSize");
  library.bind(api.cubin, "nvrtcGetCUBIN");
  library.bind(api.ptx_size, "nvrtcGetPTXSize");
  library.bind(api.ptx, "nvrtcGetPTX");
  library.bind(api.destroy_program, "nvrtcDestroyProgram");
  const auto [major, minor] = version_of_nvrtc(library);
  api.capabilities = capabilities_of_nvrtc(library);
  api.path = library.path();
  api.version = fmt::format("{}.{}", major, minor);
  api.mixes_signs = std::pair(major, minor) >= std::pair(12, 4);
  // NVRTC later loads this companion by its bare name, which finds it only if it is loaded already.
  if (const size_t slash = api.path.rfind('/'); slash != std::string::npos) {
    const SharedLibrary builtins(
        {api.path.substr(0, slash) + "/libnvrtc-builtins.so." + api.version});
  }
  return api;
}

BlasLt load_blas_lt() {
  const SharedLibrary library = open_toolkit_library("cuBLASLt", "libcublasLt");
  BlasLt api{};
  size_t (*get_version)() = nullptr;
  library.bind(get_version, "cublasLtGetVersion");
  library.bind(api.status_string, "cublasLtGetStatusString");
  library.bind(api.create, "cublasLtCreate");
  library.bind(api.create_matmul, "cublasLtMatmulDescCreate");
  library.bind(api.set_matmul, "cublasLtMatmulDescSetAttribute");
  library.bind(api.destroy_matmul, "cublasLtMatmulDescDestroy");
  library.bind(api.create_layout, "cublasLtMatrixLayoutCreate");
  library.bind(api.set_layout, "cublasLtMatrixLayoutSetAttribute");
  library.bind(api.destroy_layout, "cublasLtMatrixLayoutDestroy");
  library.bind(api.create_preference, "cublasLtMatmulPreferenceCreate");
  library.bind(api.set_preference, "cublasLtMatmulPreferenceSetAttribute");
  library.bind(api.destroy_preference, "cublasLtMatmulPreferenceDestroy");
  library.bind(api.choose, "cublasLtMatmulAlgoGetHeuristic");
  library.bind(api.matmul, "cublasLtMatmul");
  api.path = library.path();
  api.version = get_version();
  return api;
}

}  // namespace

bool Driver::is_inherited() const {
  return generation != fork_generation();
}

void Driver::require_own() const {
  if (is_inherited()) {
    fail(ErrorCode::device_unavailable,
         "CUDA was started before this process was forked, and does not survive that. Start the "
         "process by spawning, or use the GPU only after the fork.");
  }
}

void Driver::check(int status, const char* action) const {
  if (status == 0) {
    return;
  }
  const char* text = nullptr;
  get_error_string(status, &text);
  fail(status == out_of_memory ? ErrorCode::out_of_memory : ErrorCode::failure,
       "cannot {}: {} (CUDA error {})", action, text == nullptr ? "unknown error" : text, status);
}

void BlasLt::check(int status, const char* action) const {
  if (status != 0) {
    fail(ErrorCode::failure, "cannot {}: {} (cuBLAS status {})", action, status_string(status),
         status);
  }
}

const Driver& driver() {
  static const Driver api = load_driver();
  return api;
}

const Nvrtc& nvrtc() {
  static const Nvrtc api = load_nvrtc();
  return api;
}

const BlasLt& blas_lt() {
  static const BlasLt api = load_blas_lt();
  return api;
}

void add_library_folders(const std::vector<std::string>& folders) {
  const std::lock_guard lock(folders_mutex);
  added_folders.insert(added_folders.end(), folders.begin(), folders.end());
}

}  // namespace tenon::cuda
