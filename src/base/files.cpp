#include "base/files.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <system_error>
#include <utility>

#include "base/error.h"
#include "base/text.h"

namespace tenon {
namespace {

std::string descriptor_path(int file) {
  return fmt::format("/proc/self/fd/{}", file);
}

/// A file without a name, of which a kill leaves no trace; -1 if the system has no such thing.
int open_unnamed([[maybe_unused]] const std::filesystem::path& folder) {
#ifdef O_TMPFILE
  const int file =
      open(folder.empty() ? "." : folder.c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, 0666);
  if (file < 0 || access(descriptor_path(file).c_str(), F_OK) == 0) {
    return file;
  }
  close(file);
#endif
  return -1;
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

std::filesystem::path temporary_path_beside(const std::filesystem::path& path) {
  static std::atomic<int> serial = 0;
  const auto now = std::chrono::system_clock::now().time_since_epoch().count();
  return path.parent_path() / fmt::format("tenon-{}-{:x}-{}.tmp", getpid(), now, serial++);
}

NewFile::NewFile(std::filesystem::path path)
    : path_(std::move(path)), temporary_(temporary_path_beside(path_)) {
  struct stat old{};
  const bool replaces = stat(path_.c_str(), &old) == 0;
  if (replaces && !S_ISREG(old.st_mode)) {
    fail(ErrorCode::failure, "cannot write {}: it is {}", in_quotes(path_.string()),
         S_ISDIR(old.st_mode) ? "a folder" : "not a regular file");
  }
  file_ = open_unnamed(path_.parent_path());
  if (file_ < 0) {
    file_ = open(temporary_.c_str(), O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, 0666);
    has_name_ = true;
  }
  check(file_ >= 0);
  if (replaces) {
    fchmod(file_, old.st_mode & 0777);
  }
}

NewFile::~NewFile() {
  if (file_ >= 0) {
    close(file_);
  }
  unlink(temporary_.c_str());
}

void NewFile::check(bool succeeded) const {
  if (!succeeded) {
    const std::string reason = std::generic_category().message(errno);
    fail(ErrorCode::failure, "cannot write {}: {}", in_quotes(path_.string()), reason);
  }
}

void NewFile::write(std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written = ::write(file_, bytes.data(), bytes.size());
    check(written >= 0 || errno == EINTR);
    bytes.remove_prefix(std::max<ssize_t>(written, 0));
  }
}

void NewFile::flush() {
  check(fsync(file_) == 0 || errno == EINVAL);
}

void NewFile::commit_as(const std::filesystem::path& path) {
  check(has_name_ || linkat(AT_FDCWD, descriptor_path(file_).c_str(), AT_FDCWD, temporary_.c_str(),
                            AT_SYMLINK_FOLLOW) == 0);
  check(close(std::exchange(file_, -1)) == 0);
  check(std::rename(temporary_.c_str(), path.c_str()) == 0);
}

void write_file_atomically(const std::filesystem::path& path,
                           std::initializer_list<std::string_view> parts) {
  NewFile file(path);
  for (const std::string_view part : parts) {
    file.write(part);
  }
  file.commit();
}

std::string environment_variable(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

}  // namespace tenon
