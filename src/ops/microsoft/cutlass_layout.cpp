// Weights that were packed for CUTLASS's mixed-precision GEMMs. Three things were done to each
// matrix, which is [N, K] with its values packed along K:
//
// 1. Within each 128 bits, K was permuted to suit the tensor cores' fragments.
// 2. For sm_80, as many rows as fill 16 bits were interleaved, in tiles of 64 values.
// 3. Within each 32 bits, the values at even places were put before those at odd ones.

#include "base/threads/interruption.h"
#include "ops/framework/computation.h"
#include "ops/microsoft/block_matrix.h"
#include "ops/quantized/quantized_import.h"

namespace tenon {
namespace {

constexpr int64_t tile = 64;

int64_t interleaved_rows(const Attributes& attributes, const BlockMatrix& matrix) {
  return attributes.flag("is_for_sm90") ? 1 : 16 / matrix.bits;
}

void unpacked_shape(Inference& inference) {
  const BlockMatrix matrix(inference.attributes);
  if (8 % matrix.bits != 0 || matrix.k_size % tile != 0 ||
      matrix.row_bytes() != matrix.k_size * matrix.bits / 8 ||
      matrix.shape_with(1).rbegin()[1] % interleaved_rows(inference.attributes, matrix) != 0 ||
      inference.input(0).type != ElementType::uint8 ||
      known_to_differ(product(inference.shape(0)), matrix.rows * matrix.row_bytes())) {
    reject("{} cannot be {} rows of {} values of {} bits that were packed for CUTLASS",
           inference.input(0).description(), matrix.rows, matrix.k_size, matrix.bits);
  }
  inference.set_shape({matrix.rows, matrix.row_bytes()});
}

/// For each value of a tile, its place there once it is packed.
std::array<int64_t, tile> packed_places(int64_t bits) {
  const int64_t fragment = 128 / bits;
  const int64_t word = 32 / bits;
  std::array<int64_t, tile> places{};
  for (int64_t place = 0; place < tile; ++place) {
    const int64_t in_word = place % word;
    const int64_t permuted = place - in_word + in_word % (word / 2) * 2 + in_word / (word / 2);
    const int64_t in_fragment = permuted % fragment;
    const int64_t source = in_fragment % word / 2 * 8 + in_fragment % 2 + in_fragment / word * 2;
    places[permuted - in_fragment + source] = place;
  }
  return places;
}

void unpack(Computation& computation) {
  const BlockMatrix matrix(computation.attributes());
  const std::array<int64_t, tile> places = packed_places(matrix.bits);
  const int64_t together = interleaved_rows(computation.attributes(), matrix);
  const int64_t tiles = matrix.k_size / tile;
  const int64_t tile_bytes = tile * matrix.bits / 8;
  const int64_t per_byte = 8 / matrix.bits;
  const std::uint8_t* packed = computation.tensor(0).values<std::uint8_t>().data();
  Tensor result(ElementType::uint8, computation.output_shape());
  std::uint8_t* next = result.values<std::uint8_t>().data();
  InterruptionPoll poll;
  for (int64_t index = 0; index < matrix.rows * tiles; ++index) {
    poll.count(tile);
    const int64_t row = index / tiles;
    const int64_t source = (row / together * tiles + index % tiles) * together + row % together;
    for (int64_t first = 0; first < tile; first += per_byte) {
      int byte = 0;
      for (int64_t part = 0; part < per_byte; ++part) {
        byte |= matrix.quant_at(packed + source * tile_bytes, places[first + part])
                << part * matrix.bits;
      }
      *next++ = static_cast<std::uint8_t>(byte);
    }
  }
  computation.results = {result};
}

}  // namespace

Value* from_cutlass_layout(Builder& builder, Value* quants, Attributes attributes,
                           bool is_for_sm90) {
  attributes.set("is_for_sm90", int64_t{is_for_sm90 ? 1 : 0});
  return add_or_compute(builder, "FromCutlassLayout", {quants}, attributes);
}

constexpr auto cutlass_layout_table = std::to_array<Operator>({
    {.name = "FromCutlassLayout", .internal = true, .shape = unpacked_shape, .compute = unpack},
});
extern constexpr OperatorTable cutlass_layout_operators = cutlass_layout_table;

}  // namespace tenon
