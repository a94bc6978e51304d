#include "cpu/device/row_cut.h"

#include "cpu/conv/clipped.h"
#include "cpu/gemm/packing.h"

namespace tenon::cpu {
namespace {

/// Null for a primitive that has none. It is as const as the primitive.
template <typename AnyPrimitive>
auto* window_of(AnyPrimitive& primitive) {
  using Found = std::conditional_t<std::is_const_v<AnyPrimitive>, const Window*, Window*>;
  const auto find = [](auto& own) -> Found {
    using Own = std::remove_cvref_t<decltype(own)>;
    if constexpr (std::is_same_v<Own, Convolution> || std::is_same_v<Own, Pool> ||
                  std::is_same_v<Own, QuantizedGemm>) {
      return own.window.empty() ? nullptr : &own.window;
    }
    return nullptr;
  };
  return std::visit(find, primitive);
}

/// All its operands have one shape, and any axis may be cut.
bool is_pointwise(const Primitive& primitive) {
  return std::holds_alternative<Elementwise>(primitive) || std::holds_alternative<Copy>(primitive);
}

std::optional<RowCut::Operand> cut_operand(const Layout& layout, Frame frame, int64_t axes) {
  RowCut::Operand cut{.height = frame.height};
  int64_t rows = frame.height;
  if (axes > 1 && layout.shape[0] == frame.images && layout.shape[1] % rows == 0) {
    cut.axis = 1;
  } else if (rows *= frame.images; layout.shape[0] % rows == 0) {
    cut.axis = 0;
  } else {
    return std::nullopt;
  }
  const int64_t width = width_of(layout.type);
  cut.per_row = layout.shape[cut.axis] / rows;
  cut.row_bytes = cut.per_row * layout.strides[cut.axis] * width;
  cut.image_bytes =
      cut.axis == 1 && frame.images > 1 ? layout.strides[0] * width : frame.height * cut.row_bytes;
  cut.reach = width;
  for (int64_t axis = cut.axis; axis < layout.rank() && cut.reach >= 0; ++axis) {
    const int64_t reach =
        ((axis == cut.axis ? cut.per_row : layout.shape[axis]) - 1) * layout.strides[axis];
    cut.reach = reach < 0 ? -1 : cut.reach + reach * width;
  }
  return cut;
}

}  // namespace

bool RowCut::is_possible(const Operation& operation) {
  const Primitive& primitive = operation.primitive;
  const ElementType type = operation.output().type;
  if (!operation.inputs.empty() && operation.inputs[0].size() == 0) {
    return false;
  }
  if (const auto* elementwise = std::get_if<Elementwise>(&primitive)) {
    return std::ranges::none_of(elementwise->program->instructions, [](const Instruction& step) {
      return step.opcode == Opcode::position || is_opaque(step.type);
    });
  }
  if (std::holds_alternative<Copy>(primitive)) {
    return !is_opaque(type);
  }
  if (const Window* window = window_of(primitive);
      window != nullptr &&
      std::max(window->front().pad_begin, window->front().pad_end) >= window->front().span()) {
    return false;
  }
  if (const auto* convolution = std::get_if<Convolution>(&primitive);
      convolution != nullptr && pays_to_clip(*convolution, operation)) {
    return false;
  }
  if (std::holds_alternative<MatMul>(primitive) || std::holds_alternative<Convolution>(primitive) ||
      std::holds_alternative<QuantizedGemm>(primitive)) {
    // Winograd's tiles would fall elsewhere.
    const int packing = operation.inputs[1].packing;
    const bool is_stacked = window_of(primitive) == nullptr && operation.output().rank() > 2;
    return (packing == panels || is_half(type_of_panels(packing)) || packing == depthwise ||
            packing == quant_words) &&
           !is_half(type) && !is_stacked;
  }
  return type == ElementType::float32 &&
         (std::holds_alternative<Pool>(primitive) || std::holds_alternative<Normalize>(primitive));
}

std::optional<Frame> RowCut::natural_frame(const Operation& operation) {
  if (window_of(operation.primitive) != nullptr) {
    return Frame{operation.inputs[0].shape[0], operation.inputs[0].shape[1]};
  }
  return is_pointwise(operation.primitive) ? std::nullopt
                                           : std::optional(Frame{1, operation.output().shape[0]});
}

std::optional<RowCut> RowCut::of(const Operation& operation, Frame frame) {
  RowCut cut(operation);
  Frame result = frame;
  if (const Window* window = window_of(operation.primitive)) {
    cut.along_ = window->front();
    result.height = operation.output().shape[1];
    if (natural_frame(operation) != frame || (!cut.slides() && result != frame)) {
      return std::nullopt;
    }
  }
  const bool cuts_all = is_pointwise(operation.primitive);
  const size_t inputs = operation.inputs.size();
  for (size_t index = 0; index <= inputs; ++index) {
    const Layout& layout = index < inputs ? operation.inputs[index] : operation.output();
    const bool has_rows = cuts_all || index == 0 || index == Epilogue::residual || index == inputs;
    if (!layout.is_present() || !has_rows) {
      cut.operands_.emplace_back();
      continue;
    }
    const std::optional<Operand> operand = cut_operand(
        layout, index == 0 && index < inputs ? frame : result, layout.rank() - (cuts_all ? 0 : 1));
    if (!operand) {
      return std::nullopt;
    }
    cut.operands_.push_back(*operand);
  }
  return cut;
}

RowRange RowCut::rows_of(size_t operand, RowRange output) const {
  if (operand > 0 || !slides()) {
    return output;
  }
  const int64_t first = output.begin * along_.stride - along_.pad_begin;
  const int64_t end = first + (output.count() - 1) * along_.stride + along_.span();
  return {std::max<int64_t>(first, 0), std::min(end, operands_[0].height)};
}

RowCut::Form RowCut::form_of(RowRange output) const {
  return {output.count(), rows_of(0, output).count(),
          std::max<int64_t>(along_.pad_begin - output.begin * along_.stride, 0)};
}

Operation RowCut::strip(Form form) const {
  Operation strip = *operation_;
  std::vector<Layout*> layouts;
  for (size_t index = 0; index < operands_.size(); ++index) {
    const Operand& operand = operands_[index];
    if (!operand.is_cut()) {
      continue;
    }
    Layout& layout = index < strip.inputs.size() ? strip.inputs[index] : strip.outputs[0];
    const int64_t rows = index == 0 ? form.input_rows : form.rows;
    layout.shape[operand.axis] = operand.per_row * rows;
    if (operand.axis == 1) {
      layout.shape[0] = 1;
      layout.strides[0] = layout.shape[1] * layout.strides[1];
    }
    layouts.push_back(&layout);
  }
  if (is_pointwise(strip.primitive)) {
    merge_axes(layouts);
  }
  if (Window* window = window_of(strip.primitive)) {
    const int64_t reach = (form.rows - 1) * along_.stride + along_.span();
    window->front().pad_begin = form.pad_begin;
    window->front().pad_end = std::min(along_.pad_end, reach - form.pad_begin - form.input_rows);
  }
  return strip;
}

}  // namespace tenon::cpu
