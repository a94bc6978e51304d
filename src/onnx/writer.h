#pragma once

#include "base/os/files.h"
#include "onnx/document.h"
#include "onnx/model_encoder.h"
#include "tenon/convert.h"

namespace tenon::onnx {

class FileGuard;

/// A model that is written, one weight at a time, but replaces nothing until it is committed.
class StagedModel {
 public:
  StagedModel(Document& document, std::filesystem::path path, WriteOptions options = {});

  /// A file and a folder of external data to load it from, until it is committed or destroyed.
  struct Preview {
    std::filesystem::path model;
    std::filesystem::path data_folder;
  };
  Preview preview();

  /// Whenever this fails or is killed, the path holds the old model or the new one, whole.
  WrittenModel commit(const FileGuard& guard);

 private:
  EncodedModel encode(const std::filesystem::path& location) const;
  void open(std::optional<NewFile>& file, const std::filesystem::path& path,
            bool has_weights) const;
  void put(NewFile& file, std::string_view bytes);
  void fill(NewFile& file, const Encoding& encoding);
  void write_data(const EncodedModel& encoded);
  /// Returns the temporary copy of the data.
  std::filesystem::path replace_pair();

  Document& document_;
  WriteOptions options_;
  WrittenModel written_;
  /// Of the external data, from the model's folder.
  std::filesystem::path location_;
  std::optional<NewFile> model_;
  std::optional<NewFile> data_;
  /// The model with its data under a temporary name.
  std::optional<NewFile> stand_in_;
  int64_t done_ = 0;
};

/// Where the option `external_data` puts the weights of a model at `path`.
std::filesystem::path data_path_of(const std::filesystem::path& path, std::string_view location);

/// Stages and commits. `path` may be the document's own file.
WrittenModel write_document(Document& document, const std::filesystem::path& path,
                            const WriteOptions& options = {});

}  // namespace tenon::onnx
