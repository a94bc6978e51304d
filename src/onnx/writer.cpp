#include "onnx/writer.h"

#include <limits>

#include "base/files.h"
#include "base/shape.h"
#include "base/system.h"
#include "base/text.h"
#include "onnx/encoding.h"
#include "onnx/wire.h"

namespace tenon::onnx {
namespace {

namespace fs = std::filesystem;

constexpr int64_t largest_message = std::numeric_limits<std::int32_t>::max();
/// Small tensors decide shapes, and other tools infer those without opening external data.
constexpr int64_t least_external_bytes = 1024;
/// Large tensors start on a page, so that any runtime can map them.
constexpr int64_t page = 4096;
constexpr int64_t cache_line = 64;

struct ExternalWeight {
  Weight weight;
  int64_t offset;
};

/// Encodes one model, and notes which of its weights go into the file of external data.
class Encoder {
 public:
  /// With an empty `location`, every weight is embedded.
  Encoder(Document& document, std::string location, int64_t threshold)
      : document_(document), location_(std::move(location)), threshold_(threshold) {
    encode_model();
  }

  Encoding model;
  std::vector<ExternalWeight> external;
  int64_t external_size = 0;

 private:
  static std::string_view written_domain(std::string_view domain) {
    return domain == default_domain ? "" : domain;
  }

  void encode_model() {
    using namespace model_field;
    const ModelMessage& file = document_.model;
    model = Encoding(file.bytes, {ir_version, graph, opset_import, functions});
    model.add_number(ir_version, file.ir_version);
    Encoding main = encode_graph(file.graph);
    for (const auto& [name, weight] : document_.weights) {
      main.add_message(graph_field::initializer, encode_initializer(name, weight));
    }
    model.add_message(graph, std::move(main));
    for (const FunctionMessage& function : file.functions) {
      Encoding encoding(function.bytes, {function_field::node});
      for (const NodeMessage& node : function.body.nodes) {
        encoding.add_message(function_field::node, encode_node(node));
      }
      model.add_message(functions, std::move(encoding));
    }
    // They come last, so that a file that is cut short has none.
    for (const auto& [domain, version] : file.opsets) {
      Encoding opset;
      opset.add_bytes(opset_field::domain, written_domain(domain));
      opset.add_number(opset_field::version, version);
      model.add_message(opset_import, std::move(opset));
    }
  }

  static Encoding encode_value(const ValueInfoMessage& value) {
    Encoding encoding(value.bytes, {value_field::name, value_field::type});
    encoding.add_bytes(value_field::name, value.name);
    if (!value.type.empty()) {
      encoding.add_bytes(value_field::type, value.type);
    }
    return encoding;
  }

  Encoding encode_graph(const GraphMessage& graph) {
    using namespace graph_field;
    Encoding encoding(graph.bytes,
                      {node, initializer, input, output, value_info, sparse_initializer});
    std::unordered_set<std::string_view> results;
    for (const NodeMessage& message : graph.nodes) {
      encoding.add_message(node, encode_node(message));
      results.insert(message.outputs.begin(), message.outputs.end());
    }
    for (const InitializerMessage& message : graph.initializers) {
      encoding.add_message(
          initializer, encode_initializer(message.name, Weight::stored(document_.reader, message)));
    }
    for (const ValueInfoMessage& value : graph.inputs) {
      encoding.add_message(input, encode_value(value));
    }
    for (const ValueInfoMessage& value : graph.outputs) {
      encoding.add_message(output, encode_value(value));
    }
    for (const ValueInfoMessage& value : declared_values(graph)) {
      if (results.contains(value.name) && !document_.retyped.contains(value.name)) {
        encoding.add_bytes(value_info, value.bytes);
      }
    }
    return encoding;
  }

  Encoding encode_node(const NodeMessage& node) {
    using namespace node_field;
    Encoding encoding(node.bytes, {input, output, name, op_type, attribute, domain});
    for (const std::string_view value : node.inputs) {
      encoding.add_bytes(input, value);
    }
    for (const std::string_view value : node.outputs) {
      encoding.add_bytes(output, value);
    }
    encoding.add_bytes(name, node.name);
    encoding.add_bytes(op_type, node.operator_name);
    encoding.add_bytes(domain, written_domain(node.domain));
    for (const AttributeMessage& message : node.attributes) {
      encoding.add_message(attribute, encode_attribute(message));
    }
    return encoding;
  }

  /// Its tensors are written anew, since their data may lie beside the old file.
  Encoding encode_attribute(const AttributeMessage& attribute) {
    using namespace attribute_field;
    Encoding encoding(attribute.bytes, {name, graph, tensor, tensors});
    encoding.add_bytes(name, attribute.name);
    if (attribute.graph) {
      encoding.add_message(graph, encode_graph(*attribute.graph));
    }
    for (const int field : {tensor, tensors}) {
      for (Message message = open_message(attribute.bytes); message.next(field);) {
        const std::string_view bytes = read_bytes(message);
        encoding.add_message(field, encode_tensor(TensorReader::name_of_tensor(bytes),
                                                  Weight::stored(document_.reader, {"", bytes})));
      }
    }
    return encoding;
  }

  static Encoding encode_header(std::string_view name, const Weight& weight) {
    Encoding encoding;
    for (const int64_t size : weight.shape) {
      encoding.add_number(tensor_field::dims, size);
    }
    encoding.add_number(tensor_field::data_type, static_cast<int64_t>(weight.type));
    encoding.add_bytes(tensor_field::name, name);
    return encoding;
  }

  static Encoding encode_tensor(std::string_view name, const Weight& weight) {
    Encoding encoding = encode_header(name, weight);
    if (weight.type != ElementType::string) {
      encoding.add_elements(tensor_field::raw_data, weight);
      return encoding;
    }
    const Tensor tensor = weight.load();
    for (const std::string_view text : tensor.strings()) {
      encoding.add_bytes(tensor_field::string_data, text);
    }
    return encoding;
  }

  Encoding encode_initializer(std::string_view name, const Weight& weight) {
    const int64_t length = weight.byte_size();
    if (location_.empty() || weight.type == ElementType::string || length == 0 ||
        length < threshold_) {
      return encode_tensor(name, weight);
    }
    const int64_t offset = round_up(external_size, length < 16 * page ? cache_line : page);
    external.push_back({weight, offset});
    external_size = offset + length;
    Encoding encoding = encode_header(name, weight);
    const auto add_entry = [&](std::string_view key, std::string_view value) {
      Encoding entry;
      entry.add_bytes(tensor_field::entry_key, key);
      entry.add_bytes(tensor_field::entry_value, value);
      encoding.add_message(tensor_field::external_data, std::move(entry));
    };
    add_entry("location", location_);
    add_entry("offset", std::to_string(offset));
    add_entry("length", std::to_string(length));
    encoding.add_number(tensor_field::data_location, 1);
    return encoding;
  }

  Document& document_;
  std::string location_;
  int64_t threshold_;
};

bool is_same_file(const fs::path& first, const fs::path& second) {
  std::error_code ignored;
  return fs::equivalent(first, second, ignored);
}

/// Only a model that replaces itself may replace its parts.
void protect_source(const Document& document, const fs::path& model, const fs::path& written) {
  std::vector<fs::path> sources = document.reader.external_paths();
  sources.push_back(document.path);
  const bool replaces_itself = is_same_file(document.path, model);
  for (const fs::path& source : sources) {
    if (!replaces_itself && is_same_file(source, written)) {
      fail(ErrorCode::invalid_argument, "cannot write {}: it is a part of the model that is read",
           in_quotes(written.string()));
    }
  }
}

class Writer {
 public:
  Writer(Document& document, const fs::path& path, const WriteOptions& options)
      : document_(document), path_(path), options_(options), file_(path) {}

  WrittenModel write() && {
    protect_source(document_, path_, path_);
    std::string location = options_.external_data;
    if (location.empty()) {
      const Encoder embedded(document_, "", 0);
      if (embedded.model.size() <= largest_message) {
        return write_embedded(embedded);
      }
      location = path_.filename().string() + ".data";
    }
    const fs::path name = path_from_utf8(location).lexically_normal();
    if (name.has_root_path() || std::ranges::count(name, "..") > 0 || name == path_.filename()) {
      fail(ErrorCode::invalid_argument,
           "the external data {} must be a file of its own, named from the model's folder",
           in_quotes(location));
    }
    const Encoder split = encode(name);
    return split.external.empty() ? write_embedded(split) : write_split(split, name);
  }

 private:
  Encoder encode(const fs::path& location) const {
    Encoder encoder(document_, location.generic_string(),
                    options_.external_threshold.value_or(least_external_bytes));
    if (encoder.model.size() > largest_message) {
      fail(ErrorCode::not_implemented,
           "cannot write {}: even without its large initialisers it passes protobuf's 2 GB",
           in_quotes(path_.string()));
    }
    return encoder;
  }

  void put(NewFile& file, std::string_view bytes) {
    file.write(bytes);
    done_ += std::ssize(bytes);
    if (options_.progress) {
      options_.progress({"writing", std::min(done_, total_), total_});
    }
  }

  void put(NewFile& file, const Weight& weight) {
    stream_raw_data(weight, [&](std::string_view bytes) { put(file, bytes); });
  }

  void fill(NewFile& file, const Encoding& encoding) {
    for (const Encoding::Part& part : encoding.parts()) {
      if (const auto* weight = std::get_if<Weight>(&part)) {
        put(file, *weight);
      } else {
        put(file, std::get<std::string>(part));
      }
    }
    file.flush();
  }

  WrittenModel write_embedded(const Encoder& encoder) {
    total_ = encoder.model.size();
    fill(file_, encoder.model);
    file_.commit();
    return {path_, total_};
  }

  WrittenModel write_split(const Encoder& encoder, const fs::path& location) {
    const fs::path data_path = path_.parent_path() / location;
    protect_source(document_, path_, data_path);
    total_ = encoder.model.size() + encoder.external_size;
    NewFile data(data_path);
    for (const auto& [weight, offset] : encoder.external) {
      put(data, std::string(offset - done_, '\0'));
      put(data, weight);
    }
    data.flush();
    fill(file_, encoder.model);
    if (std::error_code ignored; fs::exists(path_, ignored) && fs::exists(data_path, ignored)) {
      replace_pair(data, location);
    } else {
      data.commit();
      file_.commit();
    }
    return {path_, encoder.model.size(), data_path, encoder.external_size};
  }

  /// Two files cannot be renamed at once, and the old model must never meet the new data. So while
  /// the data is replaced, the model is one that finds it under a passing name.
  void replace_pair(NewFile& data, const fs::path& location) {
    const fs::path folder = path_.parent_path();
    const fs::path passing = temporary_path_beside(location);
    NewFile stand_in(path_);
    fill(stand_in, encode(passing).model);
    data.commit_as(folder / passing);
    stand_in.commit();

    const fs::path link = folder / temporary_path_beside(location);
    std::error_code error;
    fs::create_hard_link(folder / passing, link, error);
    // Where there are no links, the model lacks its data for a moment.
    error = os::replace_file(error ? folder / passing : link, folder / location);
    if (error) {
      fail(ErrorCode::failure, "cannot write {}: {}. The model's data is in {}.",
           in_quotes((folder / location).string()), error.message(), in_quotes(passing.string()));
    }
    file_.commit();
    fs::remove(folder / passing, error);
  }

  Document& document_;
  const fs::path& path_;
  const WriteOptions& options_;
  NewFile file_;
  int64_t done_ = 0;
  int64_t total_ = 0;
};

}  // namespace

WrittenModel write_document(Document& document, const fs::path& path, const WriteOptions& options) {
  return Writer(document, path, options).write();
}

}  // namespace tenon::onnx
