#include "base/files.h"

#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <system_error>

#include "base/error.h"
#include "base/text.h"

namespace tenon {
namespace {

/// Returns false, with errno set, on any failure.
bool write_new_file(const std::string& path, std::initializer_list<std::string_view> parts) {
  std::FILE* file = std::fopen(path.c_str(), "wb");
  if (file == nullptr) {
    return false;
  }
  bool written = true;
  for (const std::string_view part : parts) {
    written = written && std::fwrite(part.data(), 1, part.size(), file) == part.size();
  }
  return std::fclose(file) == 0 && written;
}

}  // namespace

std::optional<std::string> read_file(const std::filesystem::path& path) {
  std::FILE* file = std::fopen(path.c_str(), "rb");
  if (file == nullptr) {
    return std::nullopt;
  }
  std::string contents;
  std::array<char, 16384> block{};
  while (std::feof(file) == 0 && std::ferror(file) == 0) {
    contents.append(block.data(), std::fread(block.data(), 1, block.size(), file));
  }
  const bool failed = std::ferror(file) != 0;
  std::fclose(file);
  return failed ? std::nullopt : std::optional(std::move(contents));
}

void write_file_atomically(const std::filesystem::path& path,
                           std::initializer_list<std::string_view> parts) {
  static std::atomic<int> serial = 0;
  const std::string temporary =
      path.parent_path() / fmt::format(".tenon-{}-{}", getpid(), serial++);
  if (!write_new_file(temporary, parts) || std::rename(temporary.c_str(), path.c_str()) != 0) {
    const std::string reason = std::generic_category().message(errno);
    std::remove(temporary.c_str());
    fail(ErrorCode::failure, "cannot write {}: {}", in_quotes(path.string()), reason);
  }
}

std::string environment_variable(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

}  // namespace tenon
