#include "onnx/document.h"

#include "base/text/text.h"
#include "onnx/attribute_reader.h"
#include "onnx/encoding.h"
#include "onnx/graph_importer.h"
#include "onnx/import.h"
#include "onnx/wire.h"

namespace tenon::onnx {

Document::Document(const std::filesystem::path& file,
                   const std::optional<std::filesystem::path>& folder)
    : path(file), data_folder(folder.value_or(file.parent_path())) {
  const auto mapped = std::make_shared<const MappedFile>(file);
  reader = {mapped, data_folder};
  at_place("cannot load " + in_quotes(file.string()), [&] { read(mapped->bytes()); });
}

Document::Document(std::span<const std::byte> bytes,
                   const std::optional<std::filesystem::path>& folder)
    : data_folder(folder.value_or("")) {
  if (folder) {
    reader = {nullptr, data_folder};
  }
  at_place("cannot load the model",
           [&] { read({reinterpret_cast<const char*>(bytes.data()), bytes.size()}); });
}

void Document::read(std::string_view bytes) {
  blaming_file(bytes, [&] {
    model = parse_model(reader.checked(bytes, Content::model));
    for (const InitializerMessage& initializer : std::exchange(model.graph.initializers, {})) {
      at_place("initialiser " + in_quotes(initializer.name),
               [&] { weights[initializer.name] = Weight::stored(reader, initializer); });
    }
  });
  reader.release(bytes);
}

std::string_view Document::keep(std::string text) {
  return texts_.emplace_back(std::move(text));
}

AttributeMessage Document::make_attribute(std::string_view name, const Attribute& value) {
  Encoding encoding;
  encoding.add_bytes(attribute_field::name, name);
  auto kind = AttributeKind::integers;
  if (const auto* integer = std::get_if<int64_t>(&value)) {
    kind = AttributeKind::integer;
    encoding.add_number(attribute_field::integer, *integer);
  } else if (const auto* real = std::get_if<float>(&value)) {
    kind = AttributeKind::real;
    encoding.add_float(attribute_field::real, *real);
  } else if (const auto* text = std::get_if<std::string>(&value)) {
    kind = AttributeKind::text;
    encoding.add_bytes(attribute_field::text, *text);
  } else {
    for (const int64_t element : std::get<Integers>(value)) {
      encoding.add_number(attribute_field::integers, element);
    }
  }
  encoding.add_number(attribute_field::type, static_cast<int64_t>(kind));
  return {keep(std::string(name)), "", keep(encoding.text()), nullptr};
}

Attributes Document::attributes_of(const NodeMessage& node) {
  Attributes attributes;
  for (const AttributeMessage& attribute : node.attributes) {
    if (!attribute.graph) {
      attributes.set(attribute.name, read_attribute(reader, attribute.bytes));
    }
  }
  return attributes;
}

std::vector<ValueInfoMessage> declared_values(const GraphMessage& graph) {
  std::vector<ValueInfoMessage> values;
  for (Message message = open_message(graph.bytes); message.next(graph_field::value_info);) {
    values.push_back(parse_value_info(read_bytes(message)));
  }
  return values;
}

}  // namespace tenon::onnx
