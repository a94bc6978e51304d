// Operators on optionals. At run time an optional is just its content, or nothing.

#include "ops/framework/builder.h"
#include "ops/framework/computation.h"

namespace tenon {
namespace {

void optional_types(Inference& inference) {
  const Fact* content =
      inference.has(0) ? &inference.input(0) : inference.attributes.attached<Fact>("type");
  if (content == nullptr || content->type == ElementType::undefined) {
    reject("it needs an input, or the attribute \"type\"");
  }
  inference.outputs[0] = {.type = content->type, .wrapping = content->wrapping};
  inference.outputs[0].wrapping.is_optional = true;
}

void compute_optional(Computation& computation) {
  computation.results = {computation.has(0) ? computation.input(0) : Datum()};
}

void import_has_element(Import& node) {
  const Value* input = node.input(0);
  if (input == nullptr || !input->fact.wrapping.is_optional) {
    node.results = {node.builder.scalar(ElementType::boolean, input == nullptr ? 0 : 1)};
  }
}

void compute_has_element(Computation& computation) {
  const bool is_there = computation.input(0).kind() != Datum::Kind::nothing;
  computation.results = {Tensor::from<bool>({}, {is_there})};
}

void import_get_element(Import& node) {
  if (!node.inputs[0]->fact.wrapping.is_optional) {
    node.results = {node.inputs[0]};
  }
}

void get_element_types(Inference& inference) {
  inference.outputs[0] = {.type = inference.input(0).type, .wrapping = inference.input(0).wrapping};
  inference.outputs[0].wrapping.is_optional = false;
}

void compute_get_element(Computation& computation) {
  if (computation.input(0).kind() == Datum::Kind::nothing) {
    reject("its input holds nothing");
  }
  computation.results = {computation.input(0)};
}

}  // namespace

constexpr auto optional_table = std::to_array<Operator>({
    {.name = "Optional",
     .min_inputs = 0,
     .attributes = "type",
     .accepts = Accepts::containers,
     .types = optional_types,
     .compute = compute_optional},
    {.name = "OptionalHasElement",
     .min_inputs = 0,
     .accepts = Accepts::containers,
     .import = import_has_element,
     .types = [](Inference& inference) { inference.outputs[0] = {ElementType::boolean, Dims()}; },
     .compute = compute_has_element},
    {.name = "OptionalGetElement",
     .accepts = Accepts::containers,
     .import = import_get_element,
     .types = get_element_types,
     .compute = compute_get_element},
});
extern constexpr OperatorTable optional_operators = optional_table;

}  // namespace tenon
