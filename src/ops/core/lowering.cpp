#include "ops/core/lowering.h"

#include "base/memory.h"
#include "ops/core/formula.h"
#include "primitives/reference.h"

namespace tenon {

Integers Lowering::integers(size_t index) const {
  return facts.has(index) ? facts.integers(index).value() : Integers();
}

Shape Lowering::output_shape(size_t index) const {
  return facts.outputs[index].fixed_shape().value();
}

std::vector<View> lower(const Node& node, Recorder& recorder, const Inference& facts,
                        FunctionRef<View(size_t)> view_of_input) {
  Lowering lowering{node, recorder, facts, view_of_input};
  recorder.set_node(&node);
  const auto is_empty = [](const Fact& fact) { return product(fact.shape.value()) == 0; };
  if (std::ranges::all_of(facts.outputs, is_empty)) {
    for (size_t index = 0; index < facts.outputs.size(); ++index) {
      lowering.results.push_back(
          recorder.allocate(facts.outputs[index].type, lowering.output_shape(index)));
    }
  } else if (node.op->formula != nullptr) {
    lower_elementwise(lowering);
  } else {
    node.op->lower(lowering);
  }
  return std::move(lowering.results);
}

std::vector<Tensor> evaluate(const Node& node, const Inference& facts) {
  Recorder recorder;
  std::vector<Memory> buffers;
  const auto view_of_input = [&](size_t index) {
    const auto tensor = std::make_shared<Tensor>(facts.input(index).constant.value());
    View view = recorder.allocate(tensor->type(), tensor->shape());
    buffers.resize(view.buffer + 1);
    buffers.back() = Memory(tensor, tensor->data());
    return view;
  };
  std::vector<View> results = lower(node, recorder, facts, view_of_input);
  for (View& result : results) {
    result = recorder.dense(result);
  }

  buffers.resize(recorder.buffer_bytes().size());
  for (size_t index = 0; index < buffers.size(); ++index) {
    if (buffers[index].use_count() == 0) {
      buffers[index] = allocate_host(recorder.buffer_bytes()[index]);
    }
  }
  const auto address_of = [&](Place place) -> void* {
    return place.buffer < 0
               ? nullptr
               : static_cast<std::byte*>(buffers[place.buffer].get()) + place.byte_offset;
  };
  for (const RecordedOperation& recorded : recorder.operations()) {
    std::vector<void*> addresses(recorded.places.size());
    std::ranges::transform(recorded.places, addresses.begin(), address_of);
    reference::run(recorded.operation,
                   {addresses.data(), addresses.data() + recorded.operation.inputs.size()});
  }

  std::vector<Tensor> outputs;
  for (const View& result : results) {
    void* data = address_of({result.buffer, result.offset * width_of(result.type)});
    outputs.push_back(Tensor::borrow(result.type, result.shape, data, buffers[result.buffer]));
  }
  return outputs;
}

}  // namespace tenon
