// One libFuzzer program for all the targets: tenon_fuzz --target=NAME, then libFuzzer's arguments.

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <fstream>
#include <iostream>
#include <span>

#include "mutate.h"
#include "targets.h"
#include "tenon/error.h"

// NOLINTNEXTLINE(readability-identifier-naming): the name is libFuzzer's.
extern "C" size_t LLVMFuzzerMutate(std::uint8_t* data, size_t size, size_t scratch);

namespace tenon::fuzz {
namespace {

using onnx::Content;

struct Target {
  std::string_view name;
  void (*run)(std::string_view);
  /// The message that it reads, if any.
  Content content = Content::bytes;
  /// How many of 100 changes are made to the fields of that message, and not to its bytes.
  unsigned share_of_fields = 0;
};

constexpr auto targets = std::to_array<Target>({
    {"model", read_model, Content::model, 60},
    {"tensor", read_tensor, Content::tensor, 30},
    {"npy", read_arrays},
    {"csv", read_csv},
    {"checkpoint", read_checkpoint},
    {"image", read_image},
    {"run", load_and_run, Content::model, 100},
    {"tools", use_tools, Content::model, 100},
});

const Target* target = nullptr;

struct ScratchFolder {
  ScratchFolder() { std::filesystem::create_directories(path); }
  ~ScratchFolder() { std::filesystem::remove_all(path); }
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;

  std::filesystem::path path =
      std::filesystem::temp_directory_path() / ("tenon-fuzz-" + std::to_string(getpid()));
};

}  // namespace

std::filesystem::path scratch_path(std::string_view name) {
  static const ScratchFolder folder;
  return folder.path / name;
}

std::filesystem::path scratch_file(std::string_view name, std::string_view bytes) {
  const std::filesystem::path path = scratch_path(name);
  std::filesystem::remove(path);
  std::ofstream(path, std::ios::binary) << bytes;
  return path;
}

}  // namespace tenon::fuzz

using namespace tenon::fuzz;

// NOLINTBEGIN(readability-identifier-naming): the names are libFuzzer's.
extern "C" int LLVMFuzzerInitialize(int* count, char*** arguments) {
  for (const std::string_view argument : std::span(*arguments, *count)) {
    for (const Target& candidate : targets) {
      target = argument == "--target=" + std::string(candidate.name) ? &candidate : target;
    }
  }
  if (target == nullptr) {
    std::cerr << "Name a target, as in --target=run. scripts/fuzz.sh lists them.\n";
    std::_Exit(2);
  }
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, size_t size) {
  try {
    target->run({reinterpret_cast<const char*>(data), size});
  } catch (const tenon::Error& error) {
    // The library's own guards say this when they stop what would have been a stray access.
    if (error.code() == tenon::ErrorCode::failure &&
        std::string_view(error.what()).find(": Tenon has a fault") != std::string_view::npos) {
      std::cerr << error.what() << '\n';
      std::abort();
    }
  }
  return 0;
}

extern "C" size_t LLVMFuzzerCustomMutator(std::uint8_t* data, size_t size, size_t scratch,
                                          unsigned seed) {
  if (seed % 100 < target->share_of_fields) {
    const std::string changed =
        mutate({reinterpret_cast<const char*>(data), size}, target->content, seed);
    if (!changed.empty() && changed.size() <= scratch) {
      std::ranges::copy(changed, data);
      return changed.size();
    }
  }
  return LLVMFuzzerMutate(data, size, scratch);
}
// NOLINTEND(readability-identifier-naming)
