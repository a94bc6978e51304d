#pragma once

#include <filesystem>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>

namespace tenon {

/// Text from a model or a setting as a path. On Windows, path's own constructor would take it for
/// text in a code page.
std::filesystem::path path_from_utf8(std::string_view text);

/// A small file's contents, or nothing if it cannot be read.
std::optional<std::string> read_file(const std::filesystem::path& path);
/// The same, and nothing if a user other than this one or root could have written it.
std::optional<std::string> read_trusted_file(const std::filesystem::path& path);

/// A name in the folder of `path` that nothing else has.
std::filesystem::path temporary_path_beside(const std::filesystem::path& path);

/// A file that appears whole when it is committed, or not at all. Until then an old one is intact.
class NewFile {
 public:
  explicit NewFile(std::filesystem::path path);
  ~NewFile();
  NewFile(const NewFile&) = delete;
  NewFile& operator=(const NewFile&) = delete;

  void write(std::string_view bytes);
  /// Waits until the disk has what was written.
  void flush();
  void commit() { commit_as(path_); }
  /// Under another name in the same folder.
  void commit_as(const std::filesystem::path& path);

 private:
  /// Throws the error that errno stands for.
  void check(bool succeeded) const;

  std::filesystem::path path_;
  std::filesystem::path temporary_;
  int file_ = -1;
  bool has_name_ = false;
};

/// Writes the parts as a NewFile.
void write_file_atomically(const std::filesystem::path& path,
                           std::initializer_list<std::string_view> parts);

/// An environment variable's value; empty if it is not set.
std::string environment_variable(const char* name);

}  // namespace tenon
