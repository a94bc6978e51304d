// The file is the length of a JSON header as 8 bytes, that header, and the tensors' bytes. Numbers
// are little-endian.

#include "training/safetensors.h"

#include <cstring>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/files.h"
#include "base/mapped_file.h"
#include "base/shape.h"
#include "base/text.h"

namespace tenon {
namespace {

using Json = nlohmann::json;

constexpr const char* metadata_key = "__metadata__";
constexpr size_t length_bytes = sizeof(std::uint64_t);

Tensor read_tensor(const Json& entry, std::string_view data) {
  const auto code = entry.at("dtype").get<std::string>();
  if (code != "F32" && code != "F64") {
    fail(ErrorCode::damaged_file, "it has a tensor of type {}", in_quotes(code));
  }
  const ElementType type = code == "F32" ? ElementType::float32 : ElementType::float64;
  const auto shape = entry.at("shape").get<Shape>();
  const auto begin = entry.at("data_offsets").at(0).get<std::uint64_t>();
  const auto end = entry.at("data_offsets").at(1).get<std::uint64_t>();
  if (begin > end || end > data.size() ||
      std::cmp_not_equal(end - begin, checked_multiply(element_count(shape), width_of(type)))) {
    fail(ErrorCode::damaged_file, "it is cut short, or a tensor's size is wrong");
  }
  Tensor tensor(type, shape);
  std::ranges::copy(data.substr(begin, end - begin), static_cast<char*>(tensor.data()));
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
  file.flush();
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
  Safetensors contents;
  try {
    const Json header = Json::parse(bytes.substr(length_bytes, length));
    for (const auto& [name, entry] : header.items()) {
      if (name == metadata_key) {
        entry.get_to(contents.metadata);
      } else {
        contents.tensors[name] = read_tensor(entry, bytes.substr(length_bytes + length));
      }
    }
  } catch (const Json::exception&) {
    fail(ErrorCode::damaged_file, "its header is damaged");
  }
  return contents;
}

}  // namespace tenon
