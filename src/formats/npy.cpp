// A .npy file is a magic string, a version, the header's length, a header that is a Python
// dictionary literal, and the elements.

#include "tenon/npy.h"

#include <algorithm>
#include <charconv>
#include <cstring>

#include "base/error.h"
#include "base/memory/lack_of_memory.h"
#include "base/os/files.h"
#include "base/os/mapped_file.h"
#include "base/shape.h"
#include "base/text/text.h"
#include "formats/npy.h"

namespace tenon {
namespace {

[[noreturn]] void reject(std::string_view reason) {
  throw Error(ErrorCode::damaged_file, std::string(reason));
}

/// NumPy's kind letter and width, as in "f4". Empty for strings, and for the types that it lacks.
std::string type_code(ElementType type) {
  if (type == ElementType::bfloat16 || type == ElementType::string || is_narrow(type)) {
    return "";
  }
  return fmt::format("{}{}", name_of(type).front(), size_of(type));
}

/// The header from the start of a key's value onwards.
std::string_view value_of(std::string_view header, std::string_view key) {
  const size_t colon = header.find(':', header.find(key));
  const size_t start =
      colon == std::string_view::npos ? colon : header.find_first_not_of(' ', colon + 1);
  if (start == std::string_view::npos) {
    reject(fmt::format("its header has no {}", key));
  }
  return header.substr(start);
}

struct StoredType {
  ElementType type;
  /// The bytes of one element in the file.
  int64_t width;
};

StoredType parse_type(std::string_view text) {
  const std::string_view quoted = text.substr(1, text.find(text.front(), 1) - 1);
  for (const ElementType type : all_element_types()) {
    if (quoted.size() > 1 && quoted.substr(1) == type_code(type)) {
      return {type, width_of(type)};
    }
  }
  int length = 0;
  if (quoted.size() > 2 && (quoted[1] == 'U' || quoted[1] == 'S')) {
    std::from_chars(quoted.data() + 2, quoted.data() + quoted.size(), length);
  }
  if (length <= 0) {
    reject("its elements are not numbers, booleans or strings of one of NumPy's own types");
  }
  return {ElementType::string, int64_t{length} * (quoted[1] == 'U' ? 4 : 1)};
}

Shape parse_shape(std::string_view text) {
  std::string inside(text.substr(1, text.find(')') - 1));
  std::erase(inside, ' ');
  Shape shape;
  for (const std::string& piece : split(inside, ',')) {
    int64_t size = 0;
    if (std::from_chars(piece.data(), piece.data() + piece.size(), size).ec != std::errc()) {
      reject("its header has a malformed shape");
    }
    shape.push_back(size);
  }
  if (std::ssize(shape) > max_rank) {
    reject(fmt::format("it has {} axes, and a tensor may have {}", shape.size(), max_rank));
  }
  return shape;
}

std::string from_column_major(std::string_view source, const Shape& shape, int64_t width) {
  std::string result;
  const int64_t count = element_count(shape);
  for (int64_t position = 0; position < count; ++position) {
    int64_t rest = position;
    int64_t offset = 0;
    for (int64_t axis = std::ssize(shape) - 1; axis >= 0; --axis) {
      offset = offset * shape[axis] + rest % shape[axis];
      rest /= shape[axis];
    }
    result += source.substr(offset * width, width);
  }
  return result;
}

void swap_byte_order(Tensor& tensor) {
  const size_t width = size_of(tensor.type()) / (is_complex(tensor.type()) ? 2 : 1);
  auto* bytes = static_cast<char*>(tensor.data());
  for (size_t start = 0; start < tensor.byte_size(); start += width) {
    std::reverse(bytes + start, bytes + start + width);
  }
}

Tensor parse_strings(std::string_view data, const Shape& shape, int64_t width,
                     std::string_view type_text) {
  std::vector<std::string> strings(element_count(shape));
  for (std::string& text : strings) {
    const std::string_view element = data.substr(0, width);
    data.remove_prefix(width);
    text = type_text[2] == 'U' ? decode_utf32(element, type_text[1] == '>') : std::string(element);
    text.erase(text.find_last_not_of('\0') + 1);
  }
  return Tensor::from_strings(shape, strings);
}

}  // namespace

Tensor parse_npy(std::string_view bytes) {
  if (!bytes.starts_with(npy_magic) || bytes.size() < 12) {
    reject("it is not a .npy file; write one with numpy.save");
  }
  const size_t length_bytes = bytes[npy_magic.size()] == 1 ? 2 : 4;
  std::uint32_t header_length = 0;
  std::memcpy(&header_length, bytes.data() + 8, length_bytes);
  bytes.remove_prefix(8 + length_bytes);
  if (header_length > bytes.size()) {
    reject("it ends inside its header");
  }
  const std::string_view header = bytes.substr(0, header_length);
  std::string_view data = bytes.substr(header_length);
  const std::string_view type_text = value_of(header, "descr");
  const auto [type, width] = parse_type(type_text);
  const Shape shape = parse_shape(value_of(header, "shape"));
  const int64_t needed = checked_multiply(element_count(shape), width);
  if (needed > std::ssize(data)) {
    reject(fmt::format("it is cut short: {} needs {} bytes, and it has {}", describe(type, shape),
                       needed, data.size()));
  }
  std::string reordered;
  if (value_of(header, "fortran_order").starts_with("True")) {
    reordered = from_column_major(data, shape, width);
    data = reordered;
  }
  if (type == ElementType::string) {
    return parse_strings(data, shape, width, type_text);
  }
  Tensor tensor(type, shape);
  std::memcpy(tensor.data(), data.data(), needed);
  if (type_text[1] == '>') {
    swap_byte_order(tensor);
  }
  return tensor;
}

Tensor read_npy(const std::filesystem::path& path) {
  const MappedFile file(path);
  try {
    return reporting_lack_of_memory([&] { return parse_npy(file.bytes()); });
  } catch (const Error& error) {
    fail(error.code(), "cannot read {}: {}", in_quotes(path.string()), error.what());
  }
}

void write_npy(const std::filesystem::path& path, const Tensor& tensor) {
  std::string code = type_code(tensor.type());
  std::string_view data(static_cast<const char*>(tensor.data()), tensor.byte_size());
  PaddedStrings padded;
  if (tensor.type() == ElementType::string) {
    padded = encode_utf32(tensor.strings());
    code = fmt::format("U{}", padded.length);
    data = padded.bytes;
  }
  if (code.empty() || tensor.type() == ElementType::undefined) {
    fail(ErrorCode::invalid_argument, "cannot write {}: the .npy format has no {}",
         in_quotes(path.string()), name_of(tensor.type()));
  }
  std::string sizes;
  for (const int64_t size : tensor.shape()) {
    sizes += fmt::format("{},", size);
  }
  std::string header =
      fmt::format("{{'descr': '<{}', 'fortran_order': False, 'shape': ({})}}", code, sizes);
  // The elements start on a 64-byte boundary, after a newline.
  constexpr int64_t lead = 10;
  header.resize(round_up(lead + std::ssize(header) + 1, 64) - lead, ' ');
  header.back() = '\n';
  const std::string version_and_length = {1, 0, static_cast<char>(header.size() % 256),
                                          static_cast<char>(header.size() / 256)};
  write_file_atomically(path, {npy_magic, version_and_length, header, data});
}

}  // namespace tenon
