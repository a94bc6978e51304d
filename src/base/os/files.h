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
/// Whether `name` is one that temporary_path_beside() gives for `path`.
bool is_temporary_of(const std::filesystem::path& name, const std::filesystem::path& path);
/// Whether the process that named a temporary file has ended.
bool is_abandoned(const std::filesystem::path& temporary);

/// A file that appears whole when it is committed, or not at all. Until then an old one is intact.
class NewFile {
 public:
  /// It gets the owner and the permissions of the file that it replaces, or else of `like`.
  explicit NewFile(std::filesystem::path path, const std::filesystem::path& like = {});
  ~NewFile();
  NewFile(const NewFile&) = delete;
  NewFile& operator=(const NewFile&) = delete;

  /// Shuts out the group and the others, if `source` does not let them read it.
  void keep_as_private_as(const std::filesystem::path& source);

  void write(std::string_view bytes);
  /// Waits until the disk has what was written. Nothing may be written afterwards.
  void finish();
  /// Where it can be read, from finish() until it is committed.
  std::filesystem::path staged_path() const;
  void commit() { commit_as(path_); }
  /// Under another name in the same folder.
  void commit_as(const std::filesystem::path& path);

 private:
  /// Throws the error that errno stands for.
  void check(bool succeeded) const;
  void close();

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
