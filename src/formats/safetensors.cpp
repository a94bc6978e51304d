// The file is the length of a JSON header as 8 bytes, that header, and the tensors' bytes. Numbers
// are little-endian.

#include "formats/safetensors.h"

#include <cstring>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/os/files.h"
#include "base/os/mapped_file.h"
#include "base/shape.h"
#include "base/text/text.h"

namespace tenon {
namespace {

using Json = nlohmann::json;

constexpr const char* metadata_key = "__metadata__";
constexpr size_t length_bytes = sizeof(std::uint64_t);
/// Parsed, a header can take many times its size.
constexpr size_t max_header_bytes = 100'000'000;

/// The parser would turn any number into an integer, even one that does not fit.
Shape sizes_in(const Json& list) {
  const auto is_size = [](const Json& item) {
    return item.is_number_unsigned() && std::in_range<int64_t>(item.get<std::uint64_t>());
  };
  if (!list.is_array() || !std::all_of(list.begin(), list.end(), is_size)) {
    fail(ErrorCode::damaged_file, "a tensor's shape or offsets are not a list of sizes");
  }
  return list.get<Shape>();
}

Tensor read_tensor(const Json& entry, std::string_view data) {
  const auto code = entry.at("dtype").get<std::string>();
  if (code != "F32" && code != "F64") {
    fail(ErrorCode::damaged_file, "it has a tensor of type {}", in_quotes(code));
  }
  const ElementType type = code == "F32" ? ElementType::float32 : ElementType::float64;
  const Shape shape = sizes_in(entry.at("shape"));
  const Shape offsets = sizes_in(entry.at("data_offsets"));
  if (offsets.size() != 2 || offsets[1] > std::ssize(data) ||
      offsets[1] - offsets[0] != checked_multiply(element_count(shape), width_of(type))) {
    fail(ErrorCode::damaged_file, "it is cut short, or a tensor's size is wrong");
  }
  Tensor tensor(type, shape);
  std::ranges::copy(data.substr(offsets[0], tensor.byte_size()), static_cast<char*>(tensor.data()));
  return tensor;
}

}  // namespace

void write_safetensors(const std::filesystem::path& path, const Safetensors& contents) {
  Json header = {{metadata_key, contents.metadata}};
  size_t offset = 0;
  for (const auto& [name, tensor] : contents.tensors) {
    if (!is_utf8(name) || name == metadata_key) {
      fail(ErrorCode::invalid_argument, "a safetensors file cannot hold the name {}",
           in_quotes(name));
    }
    header[name] = {{"dtype", tensor.type() == ElementType::float32 ? "F32" : "F64"},
                    {"shape", tensor.shape()},
                    {"data_offsets", {offset, offset + tensor.byte_size()}}};
    offset += tensor.byte_size();
  }
  std::string text = header.dump();
  text.resize((text.size() + length_bytes - 1) / length_bytes * length_bytes, ' ');
  const std::uint64_t length = text.size();

  NewFile file(path);
  file.write({reinterpret_cast<const char*>(&length), length_bytes});
  file.write(text);
  for (const auto& [name, tensor] : contents.tensors) {
    file.write({static_cast<const char*>(tensor.data()), tensor.byte_size()});
  }
  file.finish();
  file.commit();
}

Safetensors read_safetensors(const std::filesystem::path& path) {
  const MappedFile file(path);
  const std::string_view bytes = file.bytes();
  std::uint64_t length = 0;
  if (bytes.size() >= length_bytes) {
    std::memcpy(&length, bytes.data(), length_bytes);
  }
  if (length == 0 || length > bytes.size() - length_bytes) {
    fail(ErrorCode::damaged_file, "it is cut short, or is no safetensors file");
  }
  if (length > max_header_bytes) {
    fail(ErrorCode::damaged_file, "its header has more than {} bytes", max_header_bytes);
  }
  Safetensors contents;
  try {
    const Json header = Json::parse(bytes.substr(length_bytes, length));
    const std::string_view data = bytes.substr(length_bytes + length);
    size_t claimed_bytes = 0;
    for (const auto& [name, entry] : header.items()) {
      if (name == metadata_key) {
        entry.get_to(contents.metadata);
      } else {
        contents.tensors[name] = read_tensor(entry, data);
        claimed_bytes += contents.tensors[name].byte_size();
      }
      if (claimed_bytes > data.size()) {
        fail(ErrorCode::damaged_file, "its tensor {} overlaps another", in_quotes(name));
      }
    }
  } catch (const Json::exception&) {
    fail(ErrorCode::damaged_file, "its header is damaged");
  }
  return contents;
}

}  // namespace tenon
