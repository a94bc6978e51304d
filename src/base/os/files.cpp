#include "base/os/files.h"

#include <array>
#include <atomic>
#include <cerrno>
#include <chrono>
#include <cstdio>
#include <system_error>
#include <utility>

#include "base/error.h"
#include "base/os/system.h"
#include "base/text/text.h"

namespace tenon {
namespace {

std::optional<std::string> read_and_close(std::FILE* file) {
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

/// A digest, since the name itself may leave no space for more.
std::string temporary_prefix(const std::filesystem::path& path) {
  return fmt::format("tenon-{:x}-", hash_value(path.filename()));
}

}  // namespace

std::filesystem::path path_from_utf8(std::string_view text) {
  return std::u8string(text.begin(), text.end());
}

std::optional<std::string> read_file(const std::filesystem::path& path) {
  return read_and_close(os::open_to_read(path));
}

std::optional<std::string> read_trusted_file(const std::filesystem::path& path) {
  return read_and_close(os::open_trusted_to_read(path));
}

std::filesystem::path temporary_path_beside(const std::filesystem::path& path) {
  static std::atomic<int> serial = 0;
  const auto now = std::chrono::system_clock::now().time_since_epoch().count();
  return path.parent_path() /
         fmt::format("{}{}-{:x}-{}.tmp", temporary_prefix(path), os::process_id(), now, serial++);
}

bool is_temporary_of(const std::filesystem::path& name, const std::filesystem::path& path) {
  return name.extension() == ".tmp" && name.filename().string().starts_with(temporary_prefix(path));
}

bool is_abandoned(const std::filesystem::path& temporary) {
  const std::string name = temporary.filename().string();
  const auto parts = split(name, '-');
  return parts.size() < 3 || !os::is_running(std::strtoll(parts[2].data(), nullptr, 10));
}

NewFile::NewFile(std::filesystem::path path, const std::filesystem::path& like)
    : path_(std::move(path)), temporary_(temporary_path_beside(path_)) {
  std::error_code ignored;
  const std::filesystem::file_status old = status(path_, ignored);
  if (exists(old) && !is_regular_file(old)) {
    fail(ErrorCode::failure, "cannot write {}: it is {}", in_quotes(path_.string()),
         is_directory(old) ? "a folder" : "not a regular file");
  }
  file_ = os::create_unnamed_file(path_.parent_path());
  if (file_ < 0) {
    file_ = os::create_file(temporary_);
    has_name_ = true;
  }
  check(file_ >= 0);
  const std::filesystem::path& pattern = exists(old) ? path_ : like;
  if (const std::filesystem::file_status given = status(pattern, ignored); exists(given)) {
    using std::filesystem::perms;
    const bool has_group = os::copy_ownership(file_, pattern);
    os::set_permissions(file_, given.permissions() & (has_group ? perms::all : ~perms::group_all));
  }
}

void NewFile::keep_as_private_as(const std::filesystem::path& source) {
  using std::filesystem::perms;
  std::error_code ignored;
  const perms allowed = status(source, ignored).permissions();
  const auto unless_readable = [&](perms read, perms all) {
    return (allowed & read) == perms::none ? all : perms::none;
  };
  const perms denied = unless_readable(perms::group_read, perms::group_all) |
                       unless_readable(perms::others_read, perms::others_all);
  os::set_permissions(file_, status(staged_path(), ignored).permissions() & ~denied);
}

NewFile::~NewFile() {
  if (file_ >= 0) {
    os::close_file(file_);
  }
  std::error_code ignored;
  std::filesystem::remove(temporary_, ignored);
}

void NewFile::check(bool succeeded) const {
  if (!succeeded) {
    const std::string reason = std::generic_category().message(errno);
    fail(ErrorCode::failure, "cannot write {}: {}", in_quotes(path_.string()), reason);
  }
}

void NewFile::write(std::string_view bytes) {
  check(os::write_all(file_, bytes));
}

void NewFile::finish() {
  check(os::flush_file(file_));
  // Windows maps no file that is open for writing.
  if (has_name_) {
    close();
  }
}

std::filesystem::path NewFile::staged_path() const {
  return has_name_ ? temporary_ : os::descriptor_path(file_);
}

void NewFile::close() {
  check(file_ < 0 || os::close_file(std::exchange(file_, -1)));
}

void NewFile::commit_as(const std::filesystem::path& path) {
  check(has_name_ || os::name_file(file_, temporary_));
  close();
  if (const std::error_code error = os::replace_file(temporary_, path)) {
    fail(ErrorCode::failure, "cannot write {}: {}", in_quotes(path_.string()), error.message());
  }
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
  return os::environment_variable(name);
}

}  // namespace tenon
