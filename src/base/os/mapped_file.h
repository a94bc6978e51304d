#pragma once

#include <filesystem>
#include <string_view>

namespace tenon {

/// A whole file, mapped read-only.
class MappedFile {
 public:
  explicit MappedFile(const std::filesystem::path& path);
  ~MappedFile();
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;

  std::string_view bytes() const { return bytes_; }

  /// Gives the pages under `part` back to the system. Reading them later fetches them again.
  /// It does nothing for memory outside the file.
  void release(std::string_view part) const;

 private:
  std::string_view bytes_;
};

}  // namespace tenon
