#include "cpu/reduce/combiner.h"

#include "cpu/device/native_types.h"

namespace tenon::cpu {

Combiner::Combiner(const Kernels& kernels, Reduce::Kind kind, ElementType type)
    : kernels_(&kernels),
      kind_(kind),
      is_plain_float_(type == ElementType::float32 && kind != Reduce::Kind::product) {
  const Opcode opcode = opcode_of(kind);
  // The least or the largest byte is 0 just where the bools' is.
  if (type == ElementType::boolean && (opcode == Opcode::minimum || opcode == Opcode::maximum)) {
    type = ElementType::uint8;
  }
  total_type_ = total_type(opcode, type);
  width_ = width_of(type);
  total_width_ = width_of(total_type_);
  fold_ = kernels.fold_for(opcode, type);
  combine_ = kernels.loop_for(opcode, total_type_);
  widen_ = kernels.cast_for(type, total_type_);
}

void Combiner::fold(const void* input, int64_t rows, int64_t length, void* totals) const {
  if (is_plain_float_) {
    kernels_->reduce_rows(kind_, static_cast<const float*>(input), rows, length,
                          static_cast<float*>(totals));
  } else {
    fold_(input, rows, length, totals);
  }
}

void Combiner::add_rows(Block<const std::byte> input, int64_t rows, int64_t columns, bool starts,
                        void* totals, void* spare) const {
  for (int64_t row = 0; row < rows; starts = false) {
    if (is_plain_float_) {
      std::array<const float*, 17> sources = {static_cast<float*>(totals)};
      size_t count = starts ? 0 : 1;
      for (; row < rows && count < sources.size(); ++row) {
        sources[count++] = reinterpret_cast<const float*>(input.data + row * input.stride);
      }
      kernels_->combine_rows(kind_, std::span(sources).first(count), columns, 1,
                             static_cast<float*>(totals));
      continue;
    }
    const void* values = input.data + row++ * input.stride;
    if (widen_ != nullptr) {
      widen_({values}, starts ? totals : spare, columns);
      values = spare;
    } else if (starts) {
      std::memcpy(totals, values, columns * width_);
    }
    if (!starts) {
      combine_({totals, values}, totals, columns);
    }
  }
}

void Combiner::fold_totals(std::byte* totals, int64_t rows, int64_t columns) const {
  while (rows > 1) {
    const int64_t half = rows / 2;
    rows -= half;
    const std::byte* upper = totals + rows * columns * total_width_;
    if (is_plain_float_) {
      auto* lower = reinterpret_cast<float*>(totals);
      kernels_->binary(opcode_of(kind_), lower, reinterpret_cast<const float*>(upper), lower,
                       half * columns);
    } else {
      combine_({totals, upper}, totals, half * columns);
    }
  }
}

void Combiner::finish(void* totals, int64_t count, int64_t length, ElementType type, void* output,
                      void* spare) const {
  if (kind_ == Reduce::Kind::mean) {
    with_native_type(total_type_, [&]<typename T>(T) {
      const auto divisor = static_cast<T>(length);
      kernels_->fill(sizeof divisor, &divisor, spare, count);
      return true;
    });
    kernels_->loop_for(Opcode::divide, total_type_)({totals, spare}, totals, count);
  }
  if (type == total_type_) {
    std::memcpy(output, totals, count * total_width_);
  } else {
    kernels_->cast_for(total_type_, type)({totals}, output, count);
  }
}

}  // namespace tenon::cpu
