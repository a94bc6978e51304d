#pragma once

// Compiled kernels on disk. The cache only saves time: an entry that is missing, damaged or cannot
// be written is no error. The folder is private to its user, and an entry that another user could
// have written is passed over.

#include <filesystem>
#include <optional>
#include <string>

namespace tenon::cuda {

/// TENON_CACHE_DIR, or `tenon` in the user's cache folder, with `kernels` appended. It is empty if
/// the user has no home.
std::filesystem::path kernel_cache_folder();

/// `key` must hold all that the image depends on. It is stored whole, and compared on reading.
std::optional<std::string> read_cached_kernel(const std::filesystem::path& folder,
                                              const std::string& key);
void write_cached_kernel(const std::filesystem::path& folder, const std::string& key,
                         const std::string& image);

}  // namespace tenon::cuda
