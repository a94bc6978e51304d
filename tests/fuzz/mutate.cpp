#include "mutate.h"

#include <array>
#include <map>

#include "awkward.h"
#include "base/text/text.h"
#include "onnx/tensor_reader.h"
#include "ops/operator.h"
#include "proto.h"

namespace tenon::fuzz {
namespace {

using namespace onnx;

Tensor tensor_in(const Field& field) {
  const std::string bytes = encode(field.fields);
  return TensorReader().read_tensor(bytes).clone();
}

void store(Field& field, const Tensor& tensor) {
  field.fields = tensor_fields(text_in(field.fields, tensor_field::name), tensor);
}

const Operator* operator_of(Field& node) {
  const std::string domain = text_in(node.fields, node_field::domain);
  return find_operator((domain.empty() ? "" : domain + ".") +
                       text_in(node.fields, node_field::op_type));
}

/// Makes one change. The lists point into the tree, so they are of no use afterwards.
class Mutator {
 public:
  Mutator(Field& root, Awkward& awkward) : root_(root), awkward_(awkward) { collect(root); }

  void mutate() && {
    using Change = void (Mutator::*)();
    static constexpr auto changes = std::to_array<std::pair<Change, size_t>>({
        {&Mutator::change_tensor, 28},
        {&Mutator::change_size_everywhere, 12},
        {&Mutator::change_type_everywhere, 5},
        {&Mutator::change_attribute, 16},
        {&Mutator::add_attribute, 9},
        {&Mutator::change_input, 8},
        {&Mutator::change_outputs, 4},
        {&Mutator::change_operator, 2},
        {&Mutator::append_node, 3},
        {&Mutator::change_opset, 3},
        {&Mutator::change_choices, 7},
        {&Mutator::change_any_field, 3},
    });
    size_t chance = awkward_.below(100);
    for (const auto& [change, share] : changes) {
      if (chance < share) {
        (this->*change)();
        return;
      }
      chance -= share;
    }
  }

 private:
  void collect(Field& field) {
    messages_.push_back(&field);
    by_content_[field.content].push_back(&field);
    for (Field& inner : field.fields) {
      if (is_message(inner.content)) {
        collect(inner);
      } else if (field.content == Content::node && inner.number <= node_field::output) {
        names_.push_back(inner.bytes);
      }
    }
  }

  const std::vector<Field*>& all(Content content) { return by_content_[content]; }

  /// Null if there is none.
  Field* pick(const std::vector<Field*>& fields) {
    return fields.empty() ? nullptr : awkward_.pick(fields);
  }

  Field* main_graph() { return find(root_.fields, model_field::graph); }

  void change_tensor() {
    if (Field* field = pick(all(Content::tensor))) {
      store(*field, awkward_.changed(tensor_in(*field)));
    }
  }

  /// Sizes that must agree still do afterwards, so the model gets past its shape rules.
  void change_size_everywhere() {
    Field* example = pick(all(Content::tensor));
    const Field* axis = example ? pick(find_all(example->fields, tensor_field::dims)) : nullptr;
    if (axis == nullptr) {
      return;
    }
    const int64_t old = axis->integer;
    const int64_t size = awkward_.size(old);
    for (Field* field : all(Content::tensor)) {
      const Tensor tensor = tensor_in(*field);
      Shape shape = tensor.shape();
      std::ranges::replace(shape, old, size);
      store(*field, refit(tensor, tensor.type(), shape));
    }
    for (Field* attribute : awkward_.one_in(2) ? all(Content::attribute) : std::vector<Field*>()) {
      for (Field& field : attribute->fields) {
        const bool follows = field.number != attribute_field::type && field.integer == old;
        field.integer = follows ? size : field.integer;
      }
    }
  }

  void change_type_everywhere() {
    const Field* example = pick(all(Content::tensor));
    const ElementType old = example ? tensor_in(*example).type() : ElementType::undefined;
    const ElementType type = awkward_.type();
    for (Field* field : all(Content::tensor)) {
      if (const Tensor tensor = tensor_in(*field); tensor.type() == old) {
        store(*field, refit(tensor, type, tensor.shape()));
      }
    }
  }

  void change_value(Field& field) {
    if (field.content == Content::varint) {
      field.integer = awkward_.integer(field.integer);
    } else if (field.content == Content::float32) {
      field = float_field(field.number, awkward_.real());
    } else if (field.content == Content::bytes && !field.bytes.empty() && awkward_.one_in(2)) {
      const size_t place = awkward_.below(field.bytes.size());
      field.bytes.replace(place, awkward_.below(2), awkward_.below(2), awkward_.pick(field.bytes));
    } else if (field.content == Content::bytes) {
      field.bytes = awkward_.pick(names_);
    }
  }

  /// Changes, repeats or drops a field, or all of its number.
  void change_field(Fields& fields, Field& field) {
    const auto place = fields.begin() + (&field - fields.data());
    const size_t kind = awkward_.below(10);
    if (kind == 0) {
      fields.insert(place, Field(field));
    } else if (kind == 1) {
      fields.erase(place);
    } else if (kind == 2) {
      remove(fields, int{field.number});
    } else {
      change_value(field);
      for (Field* other : kind == 3 ? find_all(fields, field.number) : std::vector<Field*>()) {
        *other = field;
      }
    }
  }

  void change_attribute() {
    Field* attribute = pick(all(Content::attribute));
    if (attribute == nullptr) {
      change_tensor();
      return;
    }
    std::vector<Field*> values;
    for (Field& field : attribute->fields) {
      if (field.number != attribute_field::name && field.number != attribute_field::type) {
        values.push_back(&field);
      }
    }
    if (Field* value = pick(values)) {
      change_field(attribute->fields, *value);
    }
  }

  void add_attribute() {
    Field* node = pick(all(Content::node));
    const Operator* op = node ? operator_of(*node) : nullptr;
    if (op == nullptr || op->attributes.empty()) {
      change_tensor();
      return;
    }
    std::vector<std::string> names = split(op->attributes, ' ');
    const std::string name = awkward_.pick(names);
    std::erase_if(node->fields, [&](Field& field) {
      return text_in(field.fields, attribute_field::name) == name;
    });
    Fields fields = {text_field(attribute_field::name, name)};
    const size_t kind = awkward_.below(8);
    if (kind == 0) {
      return;
    }
    if (kind == 1) {
      fields.push_back(float_field(attribute_field::real, awkward_.real()));
    } else if (name.ends_with('s') && !name.ends_with("axis") && !name.ends_with("heads")) {
      fields.push_back(
          number_field(attribute_field::type, static_cast<int64_t>(AttributeKind::integers)));
      fields.resize(fields.size() + awkward_.below(5),
                    number_field(attribute_field::integers, awkward_.integer()));
    } else {
      fields.push_back(number_field(attribute_field::integer, awkward_.integer()));
    }
    node->fields.push_back(message_field(node_field::attribute, fields, Content::attribute));
  }

  void change_input() {
    Field* node = pick(all(Content::node));
    if (node == nullptr || main_graph() == nullptr) {
      return;
    }
    const bool is_new = awkward_.one_in(3);
    const std::string name = is_new ? new_name() : awkward_.pick(names_);
    Field* input = pick(find_all(node->fields, node_field::input));
    if (input == nullptr || awkward_.one_in(2)) {
      node->fields.resize(node->fields.size() + awkward_.below(2),
                          text_field(node_field::input, ""));
      node->fields.push_back(text_field(node_field::input, name));
    } else {
      input->bytes = awkward_.one_in(3) ? "" : name;
    }
    if (is_new) {
      main_graph()->fields.push_back(message_field(
          graph_field::initializer, tensor_fields(name, awkward_.tensor()), Content::tensor));
    }
  }

  std::string new_name() { return "v" + std::to_string(awkward_.below(10000)); }

  void add_graph_output(const std::string& name) {
    main_graph()->fields.push_back(message_field(
        graph_field::output, {text_field(value_field::name, name)}, Content::value_info));
  }

  void change_outputs() {
    Field* node = pick(all(Content::node));
    if (node == nullptr || main_graph() == nullptr) {
      return;
    }
    if (awkward_.one_in(2)) {
      const std::string name = new_name();
      node->fields.push_back(text_field(node_field::output, name));
      add_graph_output(name);
      return;
    }
    const std::string kept = text_in(node->fields, node_field::output);
    if (awkward_.one_in(2)) {
      remove(main_graph()->fields, graph_field::output);
    }
    add_graph_output(kept);
  }

  void name_operator(Fields& node) {
    const std::span<const Operator* const> operators = all_operators();
    const std::string_view name = awkward_.pick(operators)->name;
    const size_t dot = name.rfind('.');
    remove(node, node_field::op_type);
    remove(node, node_field::domain);
    remove(node, node_field::attribute);
    node.push_back(text_field(node_field::op_type, name.substr(dot + 1)));
    node.push_back(
        text_field(node_field::domain, dot == std::string_view::npos ? "" : name.substr(0, dot)));
  }

  void change_operator() {
    if (Field* node = pick(all(Content::node))) {
      name_operator(node->fields);
    }
  }

  /// The new node meets views and fusions that a lone one does not.
  void append_node() {
    if (main_graph() == nullptr) {
      return;
    }
    Fields node;
    name_operator(node);
    for (size_t count = awkward_.below(3); count < 3; ++count) {
      node.push_back(text_field(node_field::input, awkward_.pick(names_)));
    }
    const std::string name = new_name();
    node.push_back(text_field(node_field::output, name));
    main_graph()->fields.push_back(message_field(graph_field::node, node, Content::node));
    add_graph_output(name);
  }

  void change_opset() {
    if (Field* opset = pick(all(Content::opset))) {
      remove(opset->fields, opset_field::version);
      opset->fields.push_back(
          number_field(opset_field::version, static_cast<int64_t>(awkward_.below(28))));
    }
  }

  void change_choices() {
    if (root_.content == Content::model) {
      constexpr std::array<int64_t, 3> fed = {0, 0xffff, 1};
      const int64_t bits = awkward_.bits();
      remove(root_.fields, model_field::model_version);
      root_.fields.push_back(
          number_field(model_field::model_version,
                       awkward_.one_in(2) ? bits : bits >> 16 << 16 | awkward_.pick(fed)));
    }
  }

  void change_any_field() {
    if (Fields& fields = pick(messages_)->fields; !fields.empty()) {
      change_field(fields, awkward_.pick(fields));
    }
  }

  Field& root_;
  Awkward& awkward_;
  std::vector<Field*> messages_;
  std::map<Content, std::vector<Field*>> by_content_;
  /// Those of values.
  std::vector<std::string> names_ = {""};
};

}  // namespace

std::string mutate(std::string_view bytes, Content message, unsigned seed) {
  try {
    Field root = message_field(0, decode(bytes, message), message);
    Awkward awkward(seed);
    do {
      Mutator(root, awkward).mutate();
    } while (awkward.one_in(4));
    return encode(root.fields);
  } catch (const std::exception&) {
    return "";
  }
}

}  // namespace tenon::fuzz
