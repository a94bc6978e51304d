#include "ops/framework/lowering.h"

#include "base/memory/memory.h"
#include "ops/framework/formula.h"
#include "primitives/reference.h"

namespace tenon {
namespace {

/// Later nodes size their work by the fact, and read the view.
void require_as_inferred(const View& result, const Fact& fact) {
  const auto is_same = [](int64_t size, const Dim& inferred) { return size == inferred.value(); };
  if (result.type != fact.type || !std::ranges::equal(result.shape, fact.shape.value(), is_same)) {
    fail(ErrorCode::failure, "Tenon has a fault: it would make {} in place of {}",
         describe(result.type, result.shape), fact.description());
  }
}

std::vector<View> run_hook(Lowering lowering) {
  const std::vector<Fact>& outputs = lowering.facts.outputs;
  const auto is_empty = [](const Fact& fact) { return product(fact.shape.value()) == 0; };
  if (std::ranges::all_of(outputs, is_empty)) {
    for (size_t index = 0; index < outputs.size(); ++index) {
      lowering.results.push_back(
          lowering.recorder.allocate(outputs[index].type, lowering.output_shape(index)));
    }
  } else if (lowering.node.op->formula != nullptr) {
    lower_elementwise(lowering);
  } else {
    lowering.node.op->lower(lowering);
  }
  // A hook need not check how many of its optional outputs the node has.
  lowering.results.resize(outputs.size());
  for (size_t index = 0; index < outputs.size(); ++index) {
    require_as_inferred(lowering.results[index], outputs[index]);
  }
  return std::move(lowering.results);
}

}  // namespace

Integers Lowering::integers(size_t index) const {
  return facts.has(index) ? facts.integers(index).value() : Integers();
}

Shape Lowering::output_shape(size_t index) const {
  return facts.outputs[index].fixed_shape().value();
}

View Lowering::call(std::string_view name, const std::vector<Argument>& arguments,
                    Attributes attributes) const {
  return call_many(name, arguments, std::move(attributes), 1)[0];
}

std::vector<View> Lowering::call_many(std::string_view name, const std::vector<Argument>& arguments,
                                      Attributes attributes, size_t output_count) const {
  Node inner{find_operator(name), node.origin, std::move(attributes), {}, {}};
  if (inner.op == nullptr || (inner.op->formula == nullptr && inner.op->lower == nullptr)) {
    fail(ErrorCode::failure, "{} cannot be lowered", name);
  }
  std::vector<Value> values(arguments.size());
  for (size_t index = 0; index < arguments.size(); ++index) {
    const auto& [view, constant] = arguments[index];
    values[index].fact =
        constant ? Fact::of_constant(*constant) : Fact::of_shape(view.type, view.shape);
    inner.inputs.push_back(constant || view.is_present() ? &values[index] : nullptr);
  }
  const InputFacts inputs = facts_at_load(inner);
  const Inference inner_facts{inner.attributes, inputs, infer(inner, inputs, output_count)};
  const auto view_of_argument = [&](size_t index) {
    const auto& [view, constant] = arguments[index];
    return constant ? recorder.constant(*constant) : view;
  };
  return run_hook({inner, recorder, inner_facts, view_of_argument});
}

std::vector<View> lower(const Node& node, Recorder& recorder, const Inference& facts,
                        FunctionRef<View(size_t)> view_of_input) {
  recorder.set_node(&node);
  return run_hook({node, recorder, facts, view_of_input});
}

std::vector<Tensor> evaluate(const Node& node, const Inference& facts) {
  Recorder recorder;
  const auto view_of_input = [&](size_t index) {
    return recorder.constant(facts.input(index).constant.value());
  };
  std::vector<View> results = lower(node, recorder, facts, view_of_input);
  for (View& result : results) {
    result = recorder.dense(result);
  }

  std::vector<Memory> buffers(recorder.buffer_bytes().size());
  for (const auto& [buffer, constant] : recorder.constants()) {
    // The reference kernels take data at any address, but read some indices as plain integers.
    const auto address = reinterpret_cast<std::uintptr_t>(constant.data());
    const bool must_move = is_integer(constant.type()) && address % size_of(constant.type()) != 0;
    const auto tensor = std::make_shared<Tensor>(must_move ? constant.clone() : constant);
    buffers[buffer] = Memory(tensor, tensor->data());
  }
  for (size_t index = 0; index < buffers.size(); ++index) {
    if (buffers[index].use_count() == 0) {
      buffers[index] = allocate_host(recorder.buffer_bytes()[index]);
    }
  }
  const auto address_of = [&](Place place) {
    return place.buffer < 0 ? Address() : Address{buffers[place.buffer].get(), place.byte_offset};
  };
  for (const RecordedOperation& recorded : recorder.operations()) {
    std::vector<Address> addresses(recorded.places.size());
    std::ranges::transform(recorded.places, addresses.begin(), address_of);
    reference::run(recorded.operation,
                   {addresses.data(), addresses.data() + recorded.operation.inputs.size()});
  }

  std::vector<Tensor> outputs;
  for (const View& result : results) {
    void* data = address_of({result.buffer, result.offset * width_of(result.type)}).pointer();
    outputs.push_back(Tensor::borrow(result.type, result.shape, data, buffers[result.buffer]));
    if (result.type == ElementType::string) {
      // Its text still belongs to the inputs.
      outputs.back() = outputs.back().clone();
    }
  }
  return outputs;
}

}  // namespace tenon
