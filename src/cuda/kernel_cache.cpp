// An entry is a checksum of the image, then the key, then the image.

#include "cuda/kernel_cache.h"

#include "base/error.h"
#include "base/files.h"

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
  const std::optional<std::string> entry =
      folder.empty() ? std::nullopt : read_file(folder / digest(key));
  if (!entry || entry->size() < digest_length + key.size() ||
      entry->compare(digest_length, key.size(), key) != 0) {
    return std::nullopt;
  }
  std::string image = entry->substr(digest_length + key.size());
  return entry->starts_with(digest(image)) ? std::optional(std::move(image)) : std::nullopt;
}

void write_cached_kernel(const fs::path& folder, const std::string& key, const std::string& image) {
  if (folder.empty()) {
    return;
  }
  std::error_code ignored;
  if (fs::create_directories(folder, ignored)) {
    // What is in here gets run, so no other user may write to it.
    fs::permissions(folder, fs::perms::owner_all, ignored);
  }
  try {
    write_file_atomically(folder / digest(key), {digest(image), key, image});
  } catch (const Error&) {
    return;  // The next process compiles it again.
  }
}

}  // namespace tenon::cuda
