#include "passes/simplify/signature.h"

#include "ops/framework/formula.h"

namespace tenon {
namespace {

/// Appends memory in such a way that different sequences of calls give different signatures.
void append_bytes(std::string& signature, const void* data, size_t bytes) {
  signature += std::to_string(bytes) + ":";
  signature.append(static_cast<const char*>(data), bytes);
}

template <typename... Numbers>
void append_numbers(std::string& signature, Numbers... numbers) {
  (append_bytes(signature, &numbers, sizeof numbers), ...);
}

void append_epilogue(std::string& signature, const Epilogue& epilogue) {
  append_numbers(signature, epilogue.low, epilogue.high, epilogue.function.value_or(Opcode::input));
}

bool append_attachment(std::string& signature, const std::any* attachment) {
  if (const auto* epilogue = std::any_cast<Epilogue>(attachment)) {
    append_epilogue(signature, *epilogue);
  } else if (const auto* blocks = std::any_cast<BlockMatMul>(attachment)) {
    append_numbers(signature, blocks->k_size, blocks->bits, blocks->block_size,
                   blocks->may_quantize);
    append_epilogue(signature, blocks->epilogue);
  } else if (const auto* program = std::any_cast<SharedProgram>(attachment)) {
    for (const auto& [opcode, type, operands, real, integer] : (*program)->instructions) {
      append_numbers(signature, opcode, type, operands, real, integer);
    }
  } else {
    return false;
  }
  return true;
}

/// Returns false for a kind of attribute that is not compared.
bool append_attribute(std::string& signature, const Attribute& attribute) {
  signature += std::to_string(attribute.index()) + "=";
  if (const auto* integer = std::get_if<int64_t>(&attribute)) {
    append_bytes(signature, integer, sizeof *integer);
  } else if (const auto* real = std::get_if<float>(&attribute)) {
    append_bytes(signature, real, sizeof *real);
  } else if (const auto* text = std::get_if<std::string>(&attribute)) {
    append_bytes(signature, text->data(), text->size());
  } else if (const auto* integers = std::get_if<Integers>(&attribute)) {
    signature += to_string(*integers);
  } else {
    return append_attachment(signature, std::get_if<std::any>(&attribute));
  }
  return true;
}

}  // namespace

std::optional<std::string> signature_without_inputs(const Node& node) {
  if (node.op->compute != nullptr) {
    return std::nullopt;
  }
  std::string signature = std::string(node.op->name) + std::to_string(node.outputs.size());
  // A node with an attachment may offer a key that stands for it.
  const bool has_key = node.attributes.has("key");
  for (const auto& [name, attribute] : node.attributes.entries()) {
    signature += ")" + name;
    if (!append_attribute(signature, attribute) && !has_key) {
      return std::nullopt;
    }
  }
  return signature + "(";
}

void append_identity(std::string& signature, const Value* input) {
  if (input == nullptr) {
    signature += "-;";
    return;
  }
  const std::optional<Tensor>& constant = input->fact.constant;
  if (constant && constant->size() <= max_tracked_elements) {
    signature += constant->description();
    append_bytes(signature, constant->data(), constant->byte_size());
  } else {
    signature += "#" + std::to_string(input->id) + ";";
  }
}

}  // namespace tenon
