#include "cuda/jit/compiler.h"

#include <algorithm>
#include <memory>

#include "base/error.h"
#include "base/text/text.h"
#include "cuda/driver/libraries.h"
#include "cuda/jit/kernel_cache.h"

namespace tenon::cuda {
namespace {

struct EmbeddedFile {
  const char* name;
  const char* text;
};

constexpr auto embedded_files = std::to_array<EmbeddedFile>({
#include "embedded_kernels.inc"
});

std::vector<std::string> options_for(const std::string& architecture) {
  // NVRTC would raise the whole process's stack limit, and two compiles at once leave it raised.
  return {"--gpu-architecture=" + architecture, "--std=c++17",
          "--device-as-default-execution-space", "--modify-stack-limit=false"};
}

}  // namespace

std::string architecture_for(int capability) {
  const std::vector<int>& known = nvrtc().capabilities;
  const auto above = std::ranges::upper_bound(known, capability);
  if (above == known.begin()) {
    fail(ErrorCode::device_unavailable, "NVRTC {} ({}) cannot compile for sm_{}.", nvrtc().version,
         nvrtc().path, capability);
  }
  // The suffix turns on Hopper's own instructions.
  return above[-1] == capability ? fmt::format("sm_{}{}", capability, capability == 90 ? "a" : "")
                                 : fmt::format("compute_{}", above[-1]);
}

Compiled run_nvrtc(const std::string& source, const std::string& architecture) {
  const std::vector<std::string> options = options_for(architecture);
  const Nvrtc& api = nvrtc();
  std::vector<const char*> names;
  std::vector<const char*> texts;
  for (const EmbeddedFile& file : embedded_files) {
    names.push_back(file.name);
    texts.push_back(file.text);
  }
  std::vector<const char*> arguments;
  arguments.reserve(options.size());
  for (const std::string& option : options) {
    arguments.push_back(option.c_str());
  }

  void* program = nullptr;
  if (api.create_program(&program, source.c_str(), "module.cu", static_cast<int>(names.size()),
                         texts.data(), names.data()) != 0) {
    fail(ErrorCode::failure, "NVRTC {} cannot create a program", api.version);
  }
  const std::shared_ptr<void> owner(program,
                                    [&api](void* handle) { api.destroy_program(&handle); });
  const auto fetch = [&](auto get_size, auto get_bytes) {
    size_t size = 0;
    if (get_size(program, &size) != 0) {
      return std::string();
    }
    std::string bytes(size, '\0');
    return get_bytes(program, bytes.data()) == 0 ? bytes : std::string();
  };
  const int status = api.compile(program, static_cast<int>(arguments.size()), arguments.data());
  // The size counts a closing zero.
  std::string log = fetch(api.log_size, api.log);
  std::erase(log, '\0');
  if (status != 0) {
    fail(ErrorCode::failure, "NVRTC {} cannot compile a kernel with {}:\n{}", api.version,
         join(options, " "), log);
  }
  std::string image = architecture.starts_with("compute_") ? fetch(api.ptx_size, api.ptx)
                                                           : fetch(api.cubin_size, api.cubin);
  if (image.empty()) {
    fail(ErrorCode::failure, "NVRTC {} gave no code with {}", api.version, join(options, " "));
  }
  return {std::move(image), std::move(log)};
}

std::string kernel_type_name(ElementType type) {
  if (is_narrow(type) && is_integer(type)) {
    return fmt::format("narrow_{}", name_of(type));
  }
  return type == ElementType::boolean ? "boolean" : std::string(name_of(type));
}

std::vector<std::string> module_files() {
  std::vector<std::string> names;
  for (const EmbeddedFile& file : embedded_files) {
    if (std::string_view(file.name).ends_with(".cu")) {
      names.emplace_back(file.name);
    }
  }
  return names;
}

std::string module_source(std::string_view file, ElementType type) {
  return fmt::format("#define ELEMENT {}\n#include \"{}\"\n", kernel_type_name(type), file);
}

std::string compile(const std::string& source, const std::string& architecture) {
  std::string key = fmt::format("NVRTC {}\n{}\n{}", nvrtc().version,
                                join(options_for(architecture), " "), source);
  for (const EmbeddedFile& file : embedded_files) {
    key += file.text;
  }
  const std::filesystem::path folder = kernel_cache_folder();
  if (std::optional<std::string> cached = read_cached_kernel(folder, key)) {
    return std::move(*cached);
  }
  std::string image = run_nvrtc(source, architecture).image;
  write_cached_kernel(folder, key, image);
  return image;
}

}  // namespace tenon::cuda
