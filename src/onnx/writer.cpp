#include "onnx/writer.h"

#include <limits>

#include "base/error.h"
#include "base/os/mapped_file.h"
#include "base/text/text.h"
#include "onnx/file_guard.h"

namespace tenon::onnx {
namespace {

namespace fs = std::filesystem;

constexpr int64_t largest_message = std::numeric_limits<std::int32_t>::max();
/// Small tensors decide shapes, and other tools infer those without opening external data.
constexpr int64_t least_external_bytes = 1024;

/// Only one piece is in memory at a time. `visit` also gets its offset.
void for_each_piece_of(const MappedFile& file, FunctionRef<void(std::string_view, size_t)> visit) {
  constexpr size_t piece_bytes = 4 << 20;
  for (size_t offset = 0; offset < file.bytes().size(); offset += piece_bytes) {
    const std::string_view piece = file.bytes().substr(offset, piece_bytes);
    visit(piece, offset);
    file.release(piece);
  }
}

bool have_same_bytes(const fs::path& first_path, const fs::path& second_path) {
  const MappedFile first(first_path);
  const MappedFile second(second_path);
  bool are_same = first.bytes().size() == second.bytes().size();
  for_each_piece_of(first, [&](std::string_view piece, size_t offset) {
    if (are_same) {
      const std::string_view other = second.bytes().substr(offset, piece.size());
      are_same = piece == other;
      second.release(other);
    }
  });
  return are_same;
}

}  // namespace

fs::path data_path_of(const fs::path& path, std::string_view location) {
  const fs::path name = path_from_utf8(location).lexically_normal();
  if (name.has_root_path() || std::ranges::count(name, "..") > 0 || name == path.filename()) {
    fail(ErrorCode::invalid_argument,
         "the external data {} must be a file of its own, named from the model's folder",
         in_quotes(location));
  }
  return path.parent_path() / name;
}

StagedModel::StagedModel(Document& document, fs::path path, WriteOptions options)
    : document_(document), options_(std::move(options)), written_{std::move(path)} {
  std::string location = options_.external_data;
  EncodedModel encoded;
  if (location.empty()) {
    encoded = encode_model(document_, "", 0);
    if (encoded.model.size() > largest_message) {
      location = written_.path.filename().string() + ".data";
    }
  }
  if (!location.empty()) {
    const fs::path data_path = data_path_of(written_.path, location);
    location_ = path_from_utf8(location).lexically_normal();
    encoded = encode(location_);
    written_.data_path = encoded.external.empty() ? "" : data_path;
  }
  written_.bytes = encoded.model.size();
  written_.data_bytes = encoded.external_size;
  open(model_, written_.path, encoded.external.empty());
  if (!encoded.external.empty()) {
    write_data(encoded);
  }
  fill(*model_, encoded.model);
}

EncodedModel StagedModel::encode(const fs::path& location) const {
  EncodedModel encoded = encode_model(document_, location.generic_string(),
                                      options_.external_threshold.value_or(least_external_bytes));
  if (encoded.model.size() > largest_message) {
    fail(ErrorCode::not_implemented,
         "cannot write {}: even without its large initialisers it passes protobuf's 2 GB",
         in_quotes(written_.path.string()));
  }
  return encoded;
}

void StagedModel::open(std::optional<NewFile>& file, const fs::path& path, bool has_weights) const {
  file.emplace(path, written_.path);
  file->keep_as_private_as(document_.path);
  if (has_weights) {
    for (const fs::path& source : document_.reader.external_paths()) {
      file->keep_as_private_as(source);
    }
  }
}

void StagedModel::put(NewFile& file, std::string_view bytes) {
  file.write(bytes);
  done_ += std::ssize(bytes);
  if (const int64_t total = written_.bytes + written_.data_bytes; options_.progress) {
    options_.progress({"writing", std::min(done_, total), total});
  }
}

void StagedModel::fill(NewFile& file, const Encoding& encoding) {
  for (const Encoding::Part& part : encoding.parts()) {
    if (const auto* weight = std::get_if<Weight>(&part)) {
      stream_raw_data(*weight, [&](std::string_view bytes) { put(file, bytes); });
    } else {
      put(file, std::get<std::string>(part));
    }
  }
  file.finish();
}

void StagedModel::write_data(const EncodedModel& encoded) {
  open(data_, written_.data_path, true);
  for (const auto& [weight, offset] : encoded.external) {
    put(*data_, std::string(offset - done_, '\0'));
    stream_raw_data(weight, [&](std::string_view bytes) { put(*data_, bytes); });
  }
  data_->finish();
}

StagedModel::Preview StagedModel::preview() {
  if (!data_) {
    return {model_->staged_path(), {}};
  }
  const fs::path data = data_->staged_path();
  open(stand_in_, written_.path, false);
  fill(*stand_in_, encode(data.filename()).model);
  return {stand_in_->staged_path(), data.parent_path()};
}

WrittenModel StagedModel::commit(const FileGuard& guard) {
  const fs::path& data_path = written_.data_path;
  std::error_code ignored;
  if (data_) {
    guard.check_data(data_path);
  }
  fs::path copy;
  if (data_ && guard.is_outputs_own(data_path)) {
    copy = replace_pair();
  } else if (data_) {
    // A model elsewhere may link to the file. Its very bytes are what a killed writer leaves.
    if (fs::exists(data_path, ignored) && !have_same_bytes(data_path, data_->staged_path())) {
      fail(
          ErrorCode::invalid_argument,
          "cannot write {}: it exists, and is not the data of {}. Delete it, or name another file.",
          in_quotes(data_path.string()), in_quotes(written_.path.string()));
    }
    data_->commit();
  }
  model_->commit();
  guard.remove_leftovers(data_ ? data_path : written_.path, copy.filename());
  return written_;
}

/// Two files cannot be renamed at once, and the old model must never meet the new data. So while
/// the data is replaced, the model is one that reads a copy of it. A hard link would cost less, but
/// onnx.load refuses a file that has one.
fs::path StagedModel::replace_pair() {
  fs::path passing = temporary_path_beside(location_);
  std::optional<NewFile> copy;
  open(copy, written_.data_path, true);
  for_each_piece_of(MappedFile(data_->staged_path()),
                    [&](std::string_view piece, size_t /*offset*/) { put(*copy, piece); });
  copy->finish();
  open(stand_in_, written_.path, false);
  fill(*stand_in_, encode(passing).model);
  copy->commit_as(written_.path.parent_path() / passing);
  stand_in_->commit();
  data_->commit();
  return passing;
}

WrittenModel write_document(Document& document, const fs::path& path, const WriteOptions& options) {
  const FileGuard guard(document, path, options.input_files);
  return StagedModel(document, path, options).commit(guard);
}

}  // namespace tenon::onnx
