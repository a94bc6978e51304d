// GatherBlockQuantized. It gathers quantised values and scales first, so the table stays quantised.

#include "ops/framework/lowering.h"

namespace tenon {
namespace {

using enum ElementType;

struct BlockTable {
  enum Input : std::uint8_t { quants, indices, scales, zero_points };

  explicit BlockTable(const Inference& inference)
      : shape(inference.shape(quants)),
        gather_axis(
            resolve_axis(inference.attributes.integer("gather_axis", 0), std::ssize(shape))),
        block_axis(
            resolve_axis(inference.attributes.integer("quantize_axis", 1), std::ssize(shape))),
        block_size(inference.attributes.integer("block_size", 128)),
        bits(inference.input(quants).type == uint8 ? inference.attributes.integer("bits", 4) : 8) {
    if (block_size < 0 || (bits != 2 && bits != 4 && bits != 8)) {
      reject("block_size {} and bits {} describe no table", block_size, bits);
    }
    if (bits < 8 && (gather_axis == block_axis || gather_axis + 1 == std::ssize(shape))) {
      reject("it cannot gather along an axis that is packed or, with packed codes, quantised");
    }
    shape.back() = shape.back() * per_byte();
  }

  int64_t per_byte() const { return 8 / bits; }

  /// Of the quantised values, once they are unpacked.
  Dims shape;
  int64_t gather_axis;
  int64_t block_axis;
  /// 0 stands for the whole axis.
  int64_t block_size;
  int64_t bits;
};

ElementType gathered_type(const Inference& inference) {
  const ElementType quants = inference.input(BlockTable::quants).type;
  const ElementType type = inference.input(BlockTable::scales).type;
  if ((quants != uint8 && !is_narrow(quants)) || !is_float(type) || is_narrow(type)) {
    reject("it cannot dequantise {} with scales of {}", name_of(quants), name_of(type));
  }
  if (inference.has(BlockTable::zero_points)) {
    require_one_type(quants, inference.input(BlockTable::zero_points).type);
  }
  return type;
}

/// The shape of the scales, where they do not broadcast.
Dims block_counts(const BlockTable& table) {
  Dims counts = table.shape;
  Dim& count = counts[table.block_axis];
  count = table.block_size == 0 ? Dim(1) : floor_div(count * -1, table.block_size) * -1;
  return counts;
}

void gathered_shape(Inference& inference) {
  const BlockTable table(inference);
  const auto require_shape = [&](size_t index, const Dims& wanted) {
    const auto fits = [](const Dim& size, const Dim& full) {
      return !known_to_differ(size, full) || size == 1;
    };
    if (!std::ranges::equal(inference.shape(index), wanted, fits)) {
      reject("input {} is {}, and must have the shape {}", index,
             inference.input(index).description(), to_string(wanted));
    }
  };
  Dims counts = block_counts(table);
  require_shape(BlockTable::scales, counts);
  if (inference.has(BlockTable::zero_points)) {
    counts.back() = floor_div(counts.back() + (table.per_byte() - 1), table.per_byte());
    require_shape(BlockTable::zero_points, counts);
  }
  Dims shape = table.shape;
  const Dims& indices = inference.shape(BlockTable::indices);
  shape.insert(shape.erase(shape.begin() + table.gather_axis), indices.begin(), indices.end());
  inference.set_shape(std::move(shape));
}

/// The first `count` quantised values along the last axis, one to an element.
View unpack_quants(Recorder& recorder, View bytes, const BlockTable& table, int64_t count) {
  if (table.bits == 8) {
    return bytes;
  }
  std::vector<float> shifts;
  for (int64_t bit = 0; bit < 8; bit += table.bits) {
    shifts.push_back(1.0F / static_cast<float>(1 << bit));
  }
  Shape shape = bytes.shape;
  shape.back() *= table.per_byte();
  bytes.shape.push_back(1);
  bytes.strides.push_back(0);
  const View factors = recorder.constant(Tensor::from({table.per_byte()}, shifts));
  const double radix = 1 << table.bits;
  const View quants = recorder.map({bytes, factors}, [&](std::span<const Term> terms) {
    const Term shifted = apply(Opcode::floor, cast(terms[0], float32) * terms[1]);
    return cast(shifted - apply(Opcode::floor, shifted * (1 / radix)) * radix, uint8);
  });
  return slice(recorder.reshape(quants, shape), std::ssize(shape) - 1, 0, count);
}

void lower_gather(Lowering& lowering) {
  Recorder& recorder = lowering.recorder;
  const BlockTable table(lowering.facts);
  const Shape shape = as_constants(table.shape).value();
  const Shape counts = as_constants(block_counts(table)).value();
  const int64_t block_size = table.block_size == 0 ? shape[table.block_axis] : table.block_size;
  const View indices = lowering.input(BlockTable::indices);
  const auto gather = [&](const View& data, const View& where) {
    return lowering.call("Gather", {data, where}, {{"axis", table.gather_axis}});
  };
  const View quants = unpack_quants(recorder, gather(lowering.input(BlockTable::quants), indices),
                                    table, shape.back());

  // Where the two axes are one, each gathered element finds the scale of its own block.
  const bool is_one_axis = table.gather_axis == table.block_axis;
  const View blocks =
      !is_one_axis ? indices : recorder.map({indices}, [&](std::span<const Term> terms) {
        const Term index = cast(terms[0], int64);
        const Term position =
            select(index < 0, index + static_cast<double>(shape[table.block_axis]), index);
        return position / position.constant(static_cast<double>(block_size));
      });
  const View scales = gather(broadcast_to(lowering.input(BlockTable::scales), counts), blocks);
  Argument zero_points;
  if (lowering.facts.has(BlockTable::zero_points)) {
    Shape packed = counts;
    packed.back() = ceil_div(counts.back(), table.per_byte());
    const View rows = gather(broadcast_to(lowering.input(BlockTable::zero_points), packed), blocks);
    zero_points = unpack_quants(recorder, rows, table, counts.back());
  } else if (quants.type == uint8) {
    zero_points = make_tensor<int64_t>(uint8, {}, {1 << (table.bits - 1)});
  }
  const int64_t moved = table.block_axis > table.gather_axis ? indices.rank() - 1 : 0;
  lowering.results = {lowering.call(is_one_axis ? "DequantizeElements" : "DequantizeLinear",
                                    {quants, scales, zero_points},
                                    {{"axis", table.block_axis + moved},
                                     {"block_size", block_size},
                                     {"output_dtype", static_cast<int64_t>(scales.type)}})};
}

}  // namespace

constexpr auto gather_block_quantized_table = std::to_array<Operator>({
    {.name = "com.microsoft.GatherBlockQuantized",
     .min_inputs = 3,
     .max_inputs = 4,
     .attributes = "bits block_size gather_axis quantize_axis",
     .type = gathered_type,
     .shape = gathered_shape,
     .lower = lower_gather,
     .refine_traits = note_table_lookup},
});
extern constexpr OperatorTable gather_block_quantized_operators = gather_block_quantized_table;

}  // namespace tenon
