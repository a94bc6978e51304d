// An entry is a checksum of the image, then the key, then the image.

#include "cuda/jit/kernel_cache.h"

#include "base/error.h"
#include "base/os/files.h"
#include "base/os/system.h"

namespace tenon::cuda {
namespace {

namespace fs = std::filesystem;

constexpr size_t digest_length = 16;

/// FNV-1a, in hexadecimal.
std::string digest(std::string_view bytes) {
  std::uint64_t hash = 0xcbf29ce484222325;
  for (const char byte : bytes) {
    hash = (hash ^ static_cast<unsigned char>(byte)) * 0x100000001b3;
  }
  return fmt::format("{:016x}", hash);
}

}  // namespace

fs::path kernel_cache_folder() {
  for (const auto& [variable, below] :
       {std::pair("TENON_CACHE_DIR", "kernels"), std::pair("XDG_CACHE_HOME", "tenon/kernels"),
        std::pair("HOME", ".cache/tenon/kernels")}) {
    if (const std::string root = environment_variable(variable); !root.empty()) {
      return path_from_utf8(root) / below;
    }
  }
  return {};
}

std::optional<std::string> read_cached_kernel(const fs::path& folder, const std::string& key) {
  // What is in here gets run, and anyone can work out a checksum.
  const std::optional<std::string> entry =
      folder.empty() ? std::nullopt : read_trusted_file(folder / digest(key));
  if (!entry || entry->size() < digest_length + key.size() ||
      entry->compare(digest_length, key.size(), key) != 0) {
    return std::nullopt;
  }
  std::string image = entry->substr(digest_length + key.size());
  return entry->starts_with(digest(image)) ? std::optional(std::move(image)) : std::nullopt;
}

void write_cached_kernel(const fs::path& folder, const std::string& key, const std::string& image) {
  std::error_code ignored;
  fs::create_directories(folder.parent_path(), ignored);
  if (folder.empty() || !os::make_private_folder(folder)) {
    return;
  }
  try {
    write_file_atomically(folder / digest(key), {digest(image), key, image});
    fs::permissions(folder / digest(key), fs::perms::owner_read | fs::perms::owner_write, ignored);
  } catch (const Error&) {
    return;  // The next process compiles it again.
  }
}

}  // namespace tenon::cuda
