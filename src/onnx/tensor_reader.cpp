#include "onnx/tensor_reader.h"

#include <algorithm>
#include <charconv>

#include "base/numeric/elements.h"
#include "base/numeric/packed_bits.h"
#include "base/os/files.h"
#include "base/shape.h"
#include "base/text/text.h"
#include "onnx/limits.h"
#include "onnx/ort_format.h"
#include "onnx/plain_form.h"
#include "onnx/wire.h"

namespace tenon::onnx {
namespace {

/// Below this, a copy is cheaper than keeping track of the pages.
constexpr size_t copied_bytes = 4096;

struct TensorMessage {
  Shape shape;
  int64_t type = 0;
  std::optional<std::string_view> raw;
  std::vector<float> floats;
  /// In place of `floats`.
  std::string_view packed_floats;
  std::vector<double> doubles;
  std::vector<int64_t> integers;
  std::vector<std::string_view> strings;
  bool is_external = false;
  std::map<std::string_view, std::string_view> external;
};

/// A packed list of all the elements has the bytes of raw data, so it need not be copied either.
void read_floats(Message& message, TensorMessage& tensor) {
  const bool is_packed = message.wire_type() == WireType::length_delimited;
  if (Message ahead = message; is_packed && tensor.floats.empty()) {
    const std::string_view bytes = read_bytes(ahead);
    if (bytes.size() > copied_bytes && !ahead.next(tensor_field::float_data)) {
      tensor.packed_floats = read_bytes(message);
      return;
    }
  }
  append_numbers(message, tensor.floats);
}

TensorMessage parse_tensor(std::string_view bytes) {
  TensorMessage tensor;
  for (Message message = open_message(bytes); message.next();) {
    switch (message.tag()) {
      case tensor_field::dims:
        append_numbers(message, tensor.shape);
        break;
      case tensor_field::data_type:
        tensor.type = read_number<int64_t>(message);
        break;
      case tensor_field::float_data:
        read_floats(message, tensor);
        break;
      case tensor_field::double_data:
        append_numbers(message, tensor.doubles);
        break;
      case tensor_field::int32_data:
      case tensor_field::int64_data:
      case tensor_field::uint64_data:
        append_numbers(message, tensor.integers);
        break;
      case tensor_field::string_data:
        tensor.strings.push_back(read_bytes(message));
        break;
      case tensor_field::raw_data:
        tensor.raw = read_bytes(message);
        break;
      case tensor_field::external_data: {
        const std::string_view entry = read_bytes(message);
        tensor.external[find_bytes(entry, tensor_field::entry_key)] =
            find_bytes(entry, tensor_field::entry_value);
        break;
      }
      case tensor_field::data_location:
        tensor.is_external = read_number<int64_t>(message) == 1;
        break;
      default:
        message.skip();
    }
  }
  return tensor;
}

void require_count(ElementType type, const Shape& shape, size_t found, int64_t needed,
                   std::string_view unit) {
  if (std::cmp_not_equal(found, needed)) {
    fail(ErrorCode::invalid_graph, "{} needs {} {}, and the file has {}", describe(type, shape),
         needed, unit, found);
  }
}

Tensor from_bytes(ElementType type, const Shape& shape, std::string_view bytes,
                  const std::shared_ptr<const MappedFile>& file,
                  const std::shared_ptr<void>& owner = {}) {
  require_count(type, shape, bytes.size(), packed_size(type, shape), "bytes");
  if (bits_of(type) < 8) {
    Tensor tensor = unpack_bits(type, shape, bytes);
    if (file && bytes.size() > copied_bytes) {
      file->release(bytes);
    }
    return tensor;
  }
  void* data = const_cast<char*>(bytes.data());
  if (bytes.size() <= copied_bytes) {
    return Tensor::borrow(type, shape, data).clone();
  }
  const auto release_pages = [file, owner, bytes](void*) {
    if (file) {
      file->release(bytes);
    }
  };
  return Tensor::borrow(type, shape, data, std::shared_ptr<void>(data, release_pages));
}

template <typename Real>
Tensor from_reals(ElementType type, const Shape& shape, const std::vector<Real>& reals) {
  require_count(type, shape, reals.size(), packed_size(type, shape) / int64_t{sizeof(Real)},
                "values");
  return Tensor::borrow(type, shape, const_cast<Real*>(reals.data())).clone();
}

Tensor from_lists(ElementType type, const TensorMessage& message) {
  using enum ElementType;
  const Shape& shape = message.shape;
  const int64_t count = element_count(shape);
  if (type == float32 || type == complex64) {
    return from_reals(type, shape, message.floats);
  }
  if (type == float64 || type == complex128) {
    return from_reals(type, shape, message.doubles);
  }
  if (type == string) {
    require_count(type, shape, message.strings.size(), count, "values");
    return Tensor::from_strings(shape, message.strings);
  }
  if (bits_of(type) <= 4) {
    // Each integer is a packed byte.
    require_count(type, shape, message.integers.size(), packed_size(type, shape), "values");
    return unpack_bits(type, shape, std::string(message.integers.begin(), message.integers.end()));
  }
  require_count(type, shape, message.integers.size(), count, "values");
  Tensor tensor(type, shape);
  // A float of less than 32 bits is listed as the integer that has its bits.
  const ElementType quant_type = is_half(type) ? uint16 : uint8;
  store_elements(is_float(type) ? quant_type : type, tensor.data(), {.count = count},
                 message.integers.data());
  return tensor;
}

size_t parse_size(std::string_view text) {
  size_t size = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), size);
  if (error != std::errc() || end != text.data() + text.size()) {
    fail(ErrorCode::invalid_graph, "its external offset or length {} is not a size",
         in_quotes(text));
  }
  return size;
}

}  // namespace

std::string_view TensorReader::checked(std::string_view bytes, Content message) {
  if (message == Content::model && is_ort_format(bytes)) {
    plain_copy_ = std::make_shared<std::string>(from_ort_format(bytes));
    release(std::exchange(bytes, *plain_copy_));
  }
  std::optional<std::string> plain = plain_form(bytes, message);
  if (!plain) {
    return bytes;
  }
  release(bytes);
  plain_copy_ = std::make_shared<std::string>(std::move(*plain));
  return *plain_copy_;
}

std::string_view TensorReader::name_of_tensor(std::string_view bytes) {
  return find_bytes(bytes, tensor_field::name);
}

Tensor TensorReader::read_tensor(std::string_view bytes) {
  const TensorMessage message = parse_tensor(bytes);
  const ElementType type = element_type_from_onnx(message.type);
  if (std::ssize(message.shape) > max_rank) {
    fail(ErrorCode::invalid_graph, "it has {} axes, and a tensor may have {}", message.shape.size(),
         max_rank);
  }
  if (type == ElementType::string && (message.is_external || message.raw)) {
    fail(ErrorCode::invalid_graph, "its strings are raw or external data, and must be listed");
  }
  if (message.is_external) {
    return read_external(type, message.shape, message.external);
  }
  const bool takes_floats = type == ElementType::float32 || type == ElementType::complex64;
  if (message.raw || (takes_floats && !message.packed_floats.empty())) {
    return from_bytes(type, message.shape, message.raw.value_or(message.packed_floats), file_,
                      plain_copy_);
  }
  Tensor tensor = from_lists(type, message);
  if (file_ && bytes.size() > copied_bytes) {
    file_->release(bytes);
  }
  return tensor;
}

void TensorReader::use_data_of(const SessionOptions& options) {
  options_ = &options;
  folder_ = options.external_data_folder ? options.external_data_folder : folder_;
  for (const auto& [name, tensor] : options.initializers) {
    unused_replacements_.insert(name);
  }
}

Tensor TensorReader::read_initializer(std::string_view bytes) {
  const std::string name(name_of_tensor(bytes));
  if (options_ == nullptr || !options_->initializers.contains(name)) {
    return read_tensor(bytes);
  }
  unused_replacements_.erase(name);
  const Tensor& given = options_->initializers.at(name);
  const TensorMessage message = parse_tensor(bytes);
  const Tensor own = Tensor::borrow(element_type_from_onnx(message.type), message.shape, nullptr);
  if (given.type() != own.type() || given.shape() != own.shape()) {
    fail(ErrorCode::invalid_argument, "it is {}, so {} cannot take its place", own.description(),
         given.description());
  }
  return given;
}

std::optional<std::string_view> TensorReader::external_in_memory(std::string_view location) const {
  if (options_ == nullptr) {
    return std::nullopt;
  }
  const auto plain = [](std::string_view path) { return path_from_utf8(path).lexically_normal(); };
  for (const auto& [name, bytes] : options_->external_files) {
    if (plain(name) == plain(location)) {
      return std::string_view(reinterpret_cast<const char*>(bytes.data()), bytes.size());
    }
  }
  return std::nullopt;
}

Tensor TensorReader::read_external(ElementType type, const Shape& shape,
                                   const std::map<std::string_view, std::string_view>& entries) {
  const std::string_view location = entries.contains("location") ? entries.at("location") : "";
  const std::optional<std::string_view> in_memory = external_in_memory(location);
  const std::shared_ptr<const MappedFile> file = in_memory ? nullptr : open_external(location);
  const size_t offset = entries.contains("offset") ? parse_size(entries.at("offset")) : 0;
  const size_t length =
      entries.contains("length") ? parse_size(entries.at("length")) : packed_size(type, shape);
  const std::string_view all = in_memory ? *in_memory : file->bytes();
  if (offset > all.size() || length > all.size() - offset) {
    fail(ErrorCode::damaged_file, "it needs {} bytes at offset {} of {}, which has only {}", length,
         offset, in_quotes(location), all.size());
  }
  return from_bytes(type, shape, all.substr(offset, length), file);
}

std::shared_ptr<const MappedFile> TensorReader::open_external(std::string_view location) {
  if (!folder_) {
    fail(ErrorCode::invalid_argument,
         "its data is in the external file {}; load the model by its path, not from bytes",
         in_quotes(location));
  }
  // The path is judged as it is written. Symbolic links are followed: model caches are made of
  // them.
  const std::filesystem::path path = path_from_utf8(location);
  if (path.empty() || path.has_root_path() || std::ranges::count(path, "..") > 0 ||
      location.find('\0') != std::string_view::npos) {
    fail(ErrorCode::invalid_graph, "its external file {} is not inside the model's folder",
         in_quotes(location));
  }
  std::shared_ptr<const MappedFile>& file = external_files_[location];
  if (!file) {
    file = std::make_shared<const MappedFile>(*folder_ / path);
  }
  return file;
}

void TensorReader::release(std::string_view part) const {
  if (file_) {
    file_->release(part);
  }
  for (const auto& [location, file] : external_files_) {
    file->release(part);
  }
}

std::vector<std::filesystem::path> TensorReader::external_paths() const {
  std::vector<std::filesystem::path> paths;
  paths.reserve(external_files_.size());
  for (const auto& [location, file] : external_files_) {
    paths.push_back(*folder_ / path_from_utf8(location));
  }
  return paths;
}

void TensorReader::note_sparse_tensor(int64_t stored_bytes, int64_t dense_bytes) {
  const int64_t excess = std::max<int64_t>(dense_bytes - max_sparse_growth * stored_bytes, 0);
  if (excess > spare_dense_bytes - excess_dense_bytes_) {
    fail(ErrorCode::invalid_graph,
         "it would grow from {} to {} bytes; sparse tensors may take {} times their size, and {} "
         "bytes more in all",
         stored_bytes, dense_bytes, max_sparse_growth, spare_dense_bytes);
  }
  excess_dense_bytes_ += excess;
}

}  // namespace tenon::onnx
