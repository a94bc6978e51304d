#include "ops/framework/recorder.h"

#include <numeric>

#include "ops/framework/inference.h"

namespace tenon {
namespace {

bool is_broadcast(const View& view) {
  for (int64_t axis = 0; axis < view.rank(); ++axis) {
    if (view.strides[axis] == 0 && view.shape[axis] > 1) {
      return true;
    }
  }
  return false;
}

/// A program that selects among opaque elements, as one that selects among their 64-bit words.
Program on_words(const Program& program, int64_t words) {
  Program result;
  std::vector<Term> terms;
  for (Instruction instruction : program.instructions) {
    const int operands = operand_count(instruction.opcode);
    if (instruction.opcode != Opcode::select && operands > 0) {
      for (const ElementType type : {instruction.type, program.operand_type(instruction)}) {
        if (is_opaque(type)) {
          reject("it cannot compute in {}", name_of(type));
        }
      }
    }
    for (int i = 0; i < operands; ++i) {
      instruction.operands[i] = terms[instruction.operands[i]].index;
    }
    instruction.type = is_opaque(instruction.type) ? ElementType::uint64 : instruction.type;
    const Term term = append(result, instruction);
    const bool counts = instruction.opcode == Opcode::position;
    terms.push_back(counts ? term / term.constant(static_cast<double>(words)) : term);
  }
  return result;
}

/// The view with a last axis for the words of an element. One that is not opaque repeats along it.
View on_words(View view, int64_t words) {
  view.shape.push_back(words);
  if (!is_opaque(view.type)) {
    view.strides.push_back(0);
    return view;
  }
  view.type = ElementType::uint64;
  view.offset *= words;
  for (int64_t& stride : view.strides) {
    stride *= words;
  }
  view.strides.push_back(1);
  return view;
}

/// Kernels trust their operands, so this is the last guard against a fault in a lowering.
void require_inside(const View& view, int64_t buffer_bytes) {
  // A double is exact for any size that memory can have, and does not overflow on any other.
  auto first = static_cast<double>(view.offset);
  double last = first;
  for (int64_t axis = 0; axis < view.rank(); ++axis) {
    if (view.shape[axis] == 0) {
      return;
    }
    const double reach =
        static_cast<double>(view.shape[axis] - 1) * static_cast<double>(view.strides[axis]);
    (reach < 0 ? first : last) += reach;
  }
  if (first < 0 ||
      (last + 1) * static_cast<double>(width_of(view.type)) > static_cast<double>(buffer_bytes)) {
    fail(ErrorCode::failure, "Tenon has a fault: it would take {} from a buffer of {} bytes",
         describe(view.type, view.shape), buffer_bytes);
  }
}

}  // namespace

View Recorder::allocate(ElementType type, const Shape& shape) {
  buffer_bytes_.push_back(checked_multiply(element_count(shape), width_of(type)));
  return {Layout::row_major(type, shape), static_cast<int>(buffer_bytes_.size()) - 1};
}

View Recorder::allocate(ElementType type, const Shape& shape, const AxisOrder& order) {
  Shape in_memory;
  in_memory.reserve(shape.size());
  for (const int64_t axis : order) {
    in_memory.push_back(shape[axis]);
  }
  return unpermute(allocate(type, in_memory), order);
}

View Recorder::constant(const Tensor& tensor) {
  View view = allocate(tensor.type(), tensor.shape());
  constants_.emplace_back(view.buffer, tensor);
  return view;
}

void Recorder::emit(Primitive primitive, const std::vector<View>& inputs, const View& output) {
  if (output.size() > 0) {
    emit_many(std::move(primitive), inputs, {output});
  }
}

void Recorder::emit_many(Primitive primitive, const std::vector<View>& inputs,
                         const std::vector<View>& outputs) {
  const bool is_indexed =
      std::holds_alternative<Gather>(primitive) || std::holds_alternative<Scatter>(primitive);
  const bool only_moves = is_indexed || std::holds_alternative<Copy>(primitive);
  RecordedOperation recorded{{std::move(primitive), {}, {}}, {}, node_};
  const auto add = [&](const View& view, std::vector<Layout>& layouts) {
    if (!only_moves && is_opaque(view.type)) {
      reject("it cannot compute in {}", name_of(view.type));
    }
    // What is indexed may be empty. Every index is then refused, before anything is touched.
    if (view.is_present() && view.packing == 0 && (!is_indexed || buffer_bytes_[view.buffer] > 0)) {
      require_inside(view, buffer_bytes_[view.buffer]);
    }
    const int64_t byte_offset = view.offset * width_of(view.type);
    recorded.places.push_back({view.buffer, byte_offset});
    layouts.emplace_back(view).alignment = std::gcd(byte_offset, buffer_alignment);
  };
  recorded.places.reserve(inputs.size() + outputs.size());
  recorded.operation.inputs.reserve(inputs.size());
  for (const View& input : inputs) {
    add(input, recorded.operation.inputs);
  }
  for (const View& output : outputs) {
    add(output, recorded.operation.outputs);
  }
  operations_.push_back(std::move(recorded));
}

void Recorder::copy(const View& source, const View& target) {
  const AxisOrder order = memory_order(target);
  View from = permute(source, order);
  View to = permute(target, order);
  merge_axes({&from, &to});
  emit(Copy{}, {from}, to);
}

View Recorder::dense(const View& view) {
  return dense(view, row_major_order(view.rank()));
}

View Recorder::dense(const View& view, const AxisOrder& order) {
  if (!view.is_present() || view.packing != 0) {
    return view;
  }
  const View source = permute(view, order);
  if (source.is_row_major()) {
    return unpermute(reinterpret(source, source.shape), order);
  }
  const auto [first, last] = dense_copies_.equal_range(view.buffer);
  for (auto known = first; known != last; ++known) {
    if (known->second.source == source) {
      return unpermute(known->second.copy, order);
    }
  }
  const View result = allocate(source.type, source.shape);
  copy(source, result);
  dense_copies_.insert({view.buffer, {source, result}});
  return unpermute(result, order);
}

View Recorder::reshape(const View& view, const Shape& shape) {
  std::optional<View> reshaped = try_reshape(view, shape);
  return reshaped ? std::move(*reshaped) : reinterpret(dense(view), shape);
}

View Recorder::compute(std::shared_ptr<const Program> program, std::vector<View> inputs,
                       const Shape& shape) {
  AxisOrder order;
  for (View& input : inputs) {
    input = broadcast_to(input, shape);
    if (order.empty() && input.is_present() && !is_broadcast(input)) {
      order = memory_order(input);
    }
  }
  if (order.empty()) {
    order = row_major_order(std::ssize(shape));
  }
  View result = allocate(program->result_type(), shape, order);
  View output = permute(result, order);
  std::vector<Layout*> layouts = {&output};
  for (View& input : inputs) {
    if (input.is_present()) {
      input = permute(input, order);
      layouts.push_back(&input);
    }
  }
  if (std::ranges::any_of(program->instructions, is_opaque, &Instruction::type)) {
    const int64_t words = width_of(output.type) / 8;
    program = std::make_shared<const Program>(on_words(*program, words));
    output = on_words(output, words);
    for (View& input : inputs) {
      input = on_words(input, words);
    }
  }
  merge_axes(layouts);
  emit(Elementwise{std::move(program)}, inputs, output);
  return result;
}

View Recorder::map(const std::vector<View>& inputs,
                   FunctionRef<Term(std::span<const Term>)> formula) {
  Program program;
  std::vector<Term> terms;
  Dims shape;
  for (const View& input : inputs) {
    terms.push_back(load_input(program, terms.size(), input.type));
    shape = broadcast_shapes(shape, {input.shape.begin(), input.shape.end()});
  }
  return compute(std::make_shared<const Program>(finish(formula(terms))), inputs,
                 as_constants(shape).value());
}

View Recorder::iota(int64_t count, int64_t axis, int64_t rank) {
  Program program;
  load_position(program);
  Shape shape(rank, 1);
  shape[axis] = count;
  return compute(std::make_shared<const Program>(std::move(program)), {}, shape);
}

}  // namespace tenon
