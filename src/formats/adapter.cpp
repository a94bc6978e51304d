// ONNX Runtime's files of LoRA adapters: a FlatBuffer of named tensors.

#include "tenon/adapter.h"
#include "base/os/files.h"
#include "base/os/mapped_file.h"
#include "base/shape.h"
#include "base/text/text.h"
#include "formats/flat_table.h"

namespace tenon {
namespace {

constexpr std::string_view identifier = "TORT";

enum AdapterField : std::uint8_t { format_version, adapter_version, model_version, parameters };
enum ParameterField : std::uint8_t { name, dims, data_type, raw_data };

void require_whole_bytes(ElementType type) {
  if (type == ElementType::undefined || type == ElementType::string || bits_of(type) < 8) {
    fail(ErrorCode::invalid_argument, "a parameter of an adapter cannot be {}", name_of(type));
  }
}

Tensor tensor_of(const FlatTable& parameter) {
  const ElementType type = element_type_from_onnx(parameter.number<std::int32_t>(data_type));
  require_whole_bytes(type);
  const Shape shape = parameter.numbers<int64_t>(dims);
  const std::string_view data = parameter.bytes(raw_data);
  if (checked_multiply(element_count(shape), width_of(type)) != std::ssize(data)) {
    fail(ErrorCode::damaged_file, "the parameter {} is {}, and has {} bytes",
         in_quotes(parameter.bytes(name)), describe(type, shape), data.size());
  }
  Tensor tensor(type, shape);
  std::ranges::copy(data, static_cast<char*>(tensor.data()));
  return tensor;
}

}  // namespace

Adapter read_adapter_bytes(std::span<const std::byte> bytes) {
  std::vector<char> spare;
  const std::string_view buffer =
      aligned_for_tables({reinterpret_cast<const char*>(bytes.data()), bytes.size()}, spare);
  if (buffer.size() < 8 || buffer.substr(4, 4) != identifier) {
    fail(ErrorCode::damaged_file,
         "it is not an adapter; ONNX Runtime's tools write those as .onnx_adapter");
  }
  const FlatTable root = FlatTable::root_of(buffer);
  if (const int version = root.number<std::int32_t>(format_version);
      version != Adapter::format_version) {
    fail(ErrorCode::not_implemented, "version {} of the adapter format is not supported", version);
  }
  Adapter adapter{root.number<std::int32_t>(adapter_version),
                  root.number<std::int32_t>(model_version)};
  // Parameters that share their bytes could otherwise fill any memory.
  size_t total = 0;
  for (const FlatTable& parameter : root.tables(parameters)) {
    total += parameter.bytes(raw_data).size() + parameter.bytes(name).size() +
             parameter.bytes(dims, 8).size();
    if (total > buffer.size() || !is_utf8(parameter.bytes(name)) ||
        !adapter.parameters.emplace(parameter.bytes(name), tensor_of(parameter)).second) {
      fail(ErrorCode::damaged_file, "the parameter {} is repeated or damaged",
           in_quotes(parameter.bytes(name)));
    }
  }
  return adapter;
}

Adapter read_adapter(const std::filesystem::path& path) {
  const MappedFile file(path);
  try {
    return read_adapter_bytes(std::as_bytes(std::span(file.bytes())));
  } catch (const Error& error) {
    fail(error.code(), "cannot read {}: {}", in_quotes(path.string()), error.what());
  }
}

void write_adapter(const Adapter& adapter, const std::filesystem::path& path) {
  using Offset = flatbuffers::Offset<flatbuffers::Table>;
  constexpr auto slot = FlatTable::slot_of;
  constexpr size_t most_bytes = FLATBUFFERS_MAX_BUFFER_SIZE - (1 << 20);
  flatbuffers::FlatBufferBuilder builder;
  std::vector<Offset> tables;
  for (const auto& [key, tensor] : adapter.parameters) {
    require_whole_bytes(tensor.type());
    if (builder.GetSize() + tensor.byte_size() + key.size() > most_bytes) {
      fail(ErrorCode::invalid_argument, "an adapter's file must be smaller than 2 GB");
    }
    const auto text = builder.CreateString(key);
    const auto sizes = builder.CreateVector(tensor.shape());
    builder.ForceVectorAlignment(tensor.byte_size(), 1, 8);
    const auto data =
        builder.CreateVector(static_cast<const std::uint8_t*>(tensor.data()), tensor.byte_size());
    const flatbuffers::uoffset_t start = builder.StartTable();
    builder.AddOffset(slot(name), text);
    builder.AddOffset(slot(dims), sizes);
    builder.AddElement<std::int32_t>(slot(data_type), static_cast<std::int32_t>(tensor.type()));
    builder.AddOffset(slot(raw_data), data);
    tables.emplace_back(builder.EndTable(start));
  }
  const auto list = builder.CreateVector(tables);
  const flatbuffers::uoffset_t start = builder.StartTable();
  builder.AddElement<std::int32_t>(slot(format_version), Adapter::format_version);
  builder.AddElement<std::int32_t>(slot(adapter_version), adapter.adapter_version);
  builder.AddElement<std::int32_t>(slot(model_version), adapter.model_version);
  builder.AddOffset(slot(parameters), list);
  builder.Finish(Offset(builder.EndTable(start)), std::string(identifier).c_str());
  write_file_atomically(
      path, {{reinterpret_cast<const char*>(builder.GetBufferPointer()), builder.GetSize()}});
}

}  // namespace tenon
