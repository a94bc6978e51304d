#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string_view>

#include "base/os/mapped_file.h"
#include "base/types.h"
#include "onnx/schema.h"
#include "tenon/session.h"

namespace tenon::onnx {

/// Reads the tensors of one model.
///
/// A large tensor is not copied. It points into the mapped file, perhaps unaligned, and gives its
/// pages back when it is destroyed.
class TensorReader {
 public:
  /// For a model that is in memory, and stays there while its tensors live.
  TensorReader() = default;
  TensorReader(std::shared_ptr<const MappedFile> file, std::filesystem::path folder)
      : file_(std::move(file)), folder_(std::move(folder)) {}

  /// Checks the whole file, and gives the bytes to read in its place: the same, or a copy in the
  /// form of onnx/plain_form.h, which lasts as long as the reader or its tensors.
  std::string_view checked(std::string_view bytes, Content message);

  /// Takes the initialisers and the external data that the options give. They must outlive it.
  void use_data_of(const SessionOptions& options);
  /// The given initialisers that read_initializer() has not met.
  const std::set<std::string>& unused_replacements() const { return unused_replacements_; }

  /// From an encoded TensorProto.
  static std::string_view name_of_tensor(std::string_view bytes);
  Tensor read_tensor(std::string_view bytes);
  /// The same, unless the options give one in its place.
  Tensor read_initializer(std::string_view bytes);

  /// Throws if the model's sparse tensors, with one more of these sizes, grow too much.
  void note_sparse_tensor(int64_t stored_bytes, int64_t dense_bytes);

  /// Gives back the pages under a part of a tensor, if that points into a file.
  void release(std::string_view part) const;

  /// The files of external data that have been read so far.
  std::vector<std::filesystem::path> external_paths() const;

 private:
  Tensor read_external(ElementType type, const Shape& shape,
                       const std::map<std::string_view, std::string_view>& entries);
  std::optional<std::string_view> external_in_memory(std::string_view location) const;
  std::shared_ptr<const MappedFile> open_external(std::string_view location);

  std::shared_ptr<const MappedFile> file_;
  std::shared_ptr<std::string> plain_copy_;
  int64_t excess_dense_bytes_ = 0;
  std::optional<std::filesystem::path> folder_;
  const SessionOptions* options_ = nullptr;
  std::set<std::string> unused_replacements_;
  std::map<std::string_view, std::shared_ptr<const MappedFile>> external_files_;
};

}  // namespace tenon::onnx
