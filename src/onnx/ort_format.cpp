#include "onnx/ort_format.h"

#include <protozero/pbf_writer.hpp>
#include <unordered_map>

#include "formats/flat_table.h"
#include "onnx/fields.h"
#include "tenon/tensor.h"

namespace tenon::onnx {
namespace {

using Writer = protozero::pbf_writer;

// The fields of the format's tables that are read.
namespace flat {
enum Session : std::uint8_t { model = 1 };
enum Model : std::uint8_t {
  ir_version,
  opsets,
  producer,
  model_domain = 4,
  model_version,
  description,
  graph,
  graph_description,
  metadata
};
enum Graph : std::uint8_t {
  initializers,
  values,
  nodes,
  graph_inputs = 5,
  graph_outputs,
  sparse_initializers
};
enum Node : std::uint8_t {
  name,
  node_domain = 2,
  operator_name = 5,
  inputs = 8,
  outputs,
  attributes
};
enum Attribute : std::uint8_t {
  kind = 2,
  real,
  integer,
  text,
  tensor,
  subgraph,
  reals,
  integers,
  texts,
  tensors
};
enum Tensor : std::uint8_t { dims = 2, data_type, raw_data, string_data, external_offset };
enum Sparse : std::uint8_t { sparse_values, sparse_indices, sparse_dims };
enum Value : std::uint8_t { value_type = 2 };
enum Type : std::uint8_t { denotation, type_kind, type_content };
enum Dimension : std::uint8_t { dimension_kind, dimension_size, dimension_name };
enum Pair : std::uint8_t { first, second };
}  // namespace flat

enum TypeKind : std::uint8_t { tensor_kind = 1, sequence_kind, map_kind };
constexpr int graph_attribute_kind = 5;

class Translator {
 public:
  explicit Translator(size_t file_size) : most_bytes_(most_growth * file_size) {}

  std::string translate(const FlatTable& model) && {
    Writer out(bytes_);
    out.add_int64(model_field::ir_version, model.number<int64_t>(flat::ir_version));
    add_text(out, model_field::producer_name, model.bytes(flat::producer));
    add_text(out, model_field::domain, model.bytes(flat::model_domain));
    out.add_int64(model_field::model_version, model.number<int64_t>(flat::model_version));
    add_text(out, model_field::doc_string, model.bytes(flat::description));
    add_graph(out, model_field::graph, model.table(flat::graph),
              model.bytes(flat::graph_description));
    for (const FlatTable& opset : model.tables(flat::opsets)) {
      Writer entry(out, model_field::opset_import);
      add_text(entry, opset_field::domain, opset.bytes(flat::first));
      entry.add_int64(opset_field::version, opset.number<int64_t>(flat::second));
    }
    for (const FlatTable& pair : model.tables(flat::metadata)) {
      Writer entry(out, model_field::metadata_props);
      add_text(entry, tensor_field::entry_key, pair.bytes(flat::first));
      add_text(entry, tensor_field::entry_value, pair.bytes(flat::second));
    }
    return std::move(bytes_);
  }

 private:
  // Tables may share what they point to, so a small file could stand for any amount.
  static constexpr size_t most_growth = 64;
  static constexpr int most_depth = 100;

  /// Counts what is read and not written, too.
  void spend(size_t bytes) {
    spent_ += bytes + 1;
    if (spent_ > most_bytes_ || depth_ > most_depth) {
      fail(ErrorCode::damaged_file, "its tables repeat or nest too much");
    }
  }

  void add_text(Writer& out, int field, std::string_view text) {
    spend(text.size());
    out.add_bytes(field, text.empty() ? "" : text.data(), text.size());
  }

  void add_texts(Writer& out, int field, const std::vector<std::string_view>& texts) {
    for (const std::string_view text : texts) {
      add_text(out, field, text);
    }
  }

  void add_integers(Writer& out, int field, const std::vector<int64_t>& numbers) {
    spend(numbers.size());
    out.add_packed_int64(field, numbers.begin(), numbers.end());
  }

  void add_tensor(Writer& parent, int field, const FlatTable& tensor) {
    if (tensor.number<int64_t>(flat::external_offset, -1) >= 0) {
      fail(ErrorCode::not_implemented, "external data in a .ort file is not supported");
    }
    Writer out(parent, field);
    const auto type = tensor.number<std::int32_t>(flat::data_type);
    add_text(out, tensor_field::name, tensor.bytes(flat::name));
    add_integers(out, tensor_field::dims, tensor.numbers<int64_t>(flat::dims));
    out.add_int32(tensor_field::data_type, type);
    if (type == static_cast<int>(ElementType::string)) {
      add_texts(out, tensor_field::string_data, tensor.texts(flat::string_data));
    } else {
      add_text(out, tensor_field::raw_data, tensor.bytes(flat::raw_data));
    }
  }

  /// A writer would drop a message that stays empty, and a scalar's shape is one.
  void add_shape(Writer& parent, const FlatTable& shape) {
    std::string axes;
    for (const FlatTable& axis : shape.tables(flat::first)) {
      const FlatTable size = axis.table(flat::first);
      const auto kind = size.number<std::int8_t>(flat::dimension_kind);
      Writer list(axes);
      Writer out(list, value_field::dim);
      if (kind == 1) {
        out.add_int64(value_field::dim_value, size.number<int64_t>(flat::dimension_size));
      } else {
        add_text(out, value_field::dim_param, size.bytes(flat::dimension_name));
      }
      add_text(out, value_field::dim_denotation, axis.bytes(flat::second));
    }
    add_text(parent, value_field::shape, axes);
  }

  void add_type(Writer& parent, int field, const FlatTable& type) {
    ++depth_;
    Writer out(parent, field);
    add_text(out, value_field::type_denotation, type.bytes(flat::denotation));
    const FlatTable content = type.table(flat::type_content);
    const auto kind = type.number<std::uint8_t>(flat::type_kind);
    if (kind == tensor_kind) {
      Writer tensor(out, value_field::tensor_type);
      tensor.add_int32(value_field::elem_type, content.number<std::int32_t>(flat::first));
      if (content.table(flat::second).is_present()) {
        add_shape(tensor, content.table(flat::second));
      }
    } else if (kind == sequence_kind) {
      Writer sequence(out, value_field::sequence_type);
      add_type(sequence, value_field::elem_type, content.table(flat::first));
    } else if (kind == map_kind) {
      Writer map(out, value_field::map_type);
      map.add_int32(value_field::key_type, content.number<std::int32_t>(flat::first));
      add_type(map, value_field::value_type, content.table(flat::second));
    }
    --depth_;
  }

  void add_attribute(Writer& node, const FlatTable& attribute) {
    Writer out(node, node_field::attribute);
    const auto kind = attribute.number<std::int32_t>(flat::kind);
    add_text(out, attribute_field::name, attribute.bytes(flat::name));
    out.add_int32(attribute_field::type, kind);
    if (kind == graph_attribute_kind) {
      add_graph(out, attribute_field::graph, attribute.table(flat::subgraph), "");
    } else if (kind == static_cast<int>(AttributeKind::real)) {
      out.add_float(attribute_field::real, attribute.number<float>(flat::real));
    } else if (kind == static_cast<int>(AttributeKind::integer)) {
      out.add_int64(attribute_field::integer, attribute.number<int64_t>(flat::integer));
    } else if (kind == static_cast<int>(AttributeKind::text)) {
      add_text(out, attribute_field::text, attribute.bytes(flat::text));
    } else if (kind == static_cast<int>(AttributeKind::tensor)) {
      add_tensor(out, attribute_field::tensor, attribute.table(flat::tensor));
    } else if (kind == static_cast<int>(AttributeKind::reals)) {
      add_text(out, attribute_field::reals, attribute.bytes(flat::reals, sizeof(float)));
    }
    add_integers(out, attribute_field::integers, attribute.numbers<int64_t>(flat::integers));
    add_texts(out, attribute_field::texts, attribute.texts(flat::texts));
    for (const FlatTable& tensor : attribute.tables(flat::tensors)) {
      add_tensor(out, attribute_field::tensors, tensor);
    }
  }

  void add_node(Writer& graph, const FlatTable& node) {
    Writer out(graph, graph_field::node);
    add_text(out, node_field::name, node.bytes(flat::name));
    add_text(out, node_field::domain, node.bytes(flat::node_domain));
    add_text(out, node_field::op_type, node.bytes(flat::operator_name));
    add_texts(out, node_field::input, node.texts(flat::inputs));
    add_texts(out, node_field::output, node.texts(flat::outputs));
    for (const FlatTable& attribute : node.tables(flat::attributes)) {
      add_attribute(out, attribute);
    }
  }

  void add_graph(Writer& parent, int field, const FlatTable& graph, std::string_view description) {
    ++depth_;
    Writer out(parent, field);
    add_text(out, graph_field::name, "graph");
    add_text(out, graph_field::doc_string, description);
    for (const FlatTable& node : graph.tables(flat::nodes)) {
      add_node(out, node);
    }
    for (const FlatTable& tensor : graph.tables(flat::initializers)) {
      add_tensor(out, graph_field::initializer, tensor);
    }
    for (const FlatTable& sparse : graph.tables(flat::sparse_initializers)) {
      Writer own(out, graph_field::sparse_initializer);
      add_tensor(own, sparse_field::values, sparse.table(flat::sparse_values));
      add_tensor(own, sparse_field::indices, sparse.table(flat::sparse_indices));
      add_integers(own, sparse_field::dims, sparse.numbers<int64_t>(flat::sparse_dims));
    }
    std::unordered_map<std::string_view, FlatTable> types;
    for (const FlatTable& value : graph.tables(flat::values)) {
      spend(value.bytes(flat::name).size());
      types.emplace(value.bytes(flat::name), value.table(flat::value_type));
    }
    for (const auto& [list, target] : {std::pair(flat::graph_inputs, graph_field::input),
                                       std::pair(flat::graph_outputs, graph_field::output)}) {
      for (const std::string_view name : graph.texts(list)) {
        Writer value(out, target);
        add_text(value, value_field::name, name);
        if (const auto found = types.find(name); found != types.end()) {
          add_type(value, value_field::type, found->second);
        }
      }
    }
    --depth_;
  }

  std::string bytes_;
  size_t most_bytes_;
  size_t spent_ = 0;
  int depth_ = 0;
};

}  // namespace

std::string from_ort_format(std::string_view bytes) {
  std::vector<char> spare;
  const FlatTable session = FlatTable::root_of(aligned_for_tables(bytes, spare));
  return Translator(bytes.size()).translate(session.table(flat::model));
}

}  // namespace tenon::onnx
