#pragma once

// Which files the writing of a model may replace, and which it may tidy away.

#include <filesystem>
#include <vector>

#include "onnx/document.h"

namespace tenon::onnx {

/// Writing renames a new file onto a path. That replaces the entry in its folder: where the path is
/// a symbolic link, the link and not its target.
class FileGuard {
 public:
  /// Throws if `output` is one of `input_files`, or the data of the source or of another model.
  FileGuard(const Document& source, std::filesystem::path output,
            const std::vector<std::filesystem::path>& input_files);

  /// Throws if `data` is the output, or anything but the output needs what is there.
  void check_data(const std::filesystem::path& data) const;
  /// Whether `data` is that of the model which the output now is.
  bool is_outputs_own(const std::filesystem::path& data) const;

  /// Once the output is in place, deletes what killed writers of it and of `data` have left.
  void remove_leftovers(const std::filesystem::path& data,
                        const std::filesystem::path& own_name) const;

 private:
  /// Says what needs the file, apart from the old output; "" if nothing does.
  std::string user_of(const std::filesystem::path& file) const;
  void require_unused(const std::filesystem::path& file) const;
  bool is_replaced(const std::filesystem::path& model) const;

  std::filesystem::path source_;
  std::vector<std::filesystem::path> source_data_;
  std::filesystem::path output_;
  std::vector<std::filesystem::path> input_files_;
  std::vector<std::filesystem::path> old_data_;
};

}  // namespace tenon::onnx
