// Operators on packed bits. They run on the host, and at load where their input is a weight.

#include <bit>

#include "base/numeric/elements.h"
#include "base/text/text.h"
#include "ops/framework/computation.h"
#include "ops/quantized/block_formats.h"
#include "ops/quantized/quantized_import.h"

namespace tenon {
namespace {

using enum ElementType;
using std::uint64_t;
using Row = CountedVector<int64_t>;

/// `size` digits of `radix` make a group, which is a number of `bits` bits.
struct Grouping {
  uint64_t radix;
  int64_t size;
  int bits;
};

Grouping grouping_of(const Attributes& attributes) {
  const bool has_bits = attributes.has("bits");
  if (has_bits == attributes.has("radix") || has_bits == attributes.has("group_size")) {
    reject("it needs either bits, or both radix and group_size");
  }
  const int64_t bits = attributes.integer("bits", 1);
  if (bits < 1 || bits > 8) {
    reject("bits is {}, and must be from 1 to 8", bits);
  }
  const int64_t radix = attributes.integer("radix", int64_t{1} << bits);
  const int64_t size = attributes.integer("group_size", 1);
  int64_t groups = 1;
  bool fits = radix >= 2 && radix <= 256 && size >= 1;
  for (int64_t digit = 0; fits && digit < size; ++digit) {
    fits = !__builtin_mul_overflow(groups, radix, &groups);
  }
  if (!fits) {
    reject("a radix must be from 2 to 256, and its power must fit in int64; they are {} and {}",
           radix, size);
  }
  return {static_cast<uint64_t>(radix), size,
          static_cast<int>(std::bit_width(static_cast<uint64_t>(groups - 1)))};
}

void require_words(ElementType type) {
  if (type != uint8 && type != uint32) {
    reject("codes are packed in uint8 or uint32, not {}", name_of(type));
  }
}

Dim word_count(const Dim& quants, const Grouping& grouping, ElementType word) {
  const Dim groups = floor_div(quants + (grouping.size - 1), grouping.size);
  return floor_div(groups * grouping.bits + (bits_of(word) - 1), bits_of(word));
}

int64_t packed_axis(const Attributes& attributes, int64_t rank) {
  return resolve_axis(attributes.integer("axis", -1), rank);
}

ElementType pack_type(const Inference& inference) {
  if (inference.input(0).type != uint8) {
    reject("it takes uint8, not {}; add a Cast", name_of(inference.input(0).type));
  }
  const ElementType type = element_type_from_onnx(inference.attributes.integer("output_type", 2));
  require_words(type);
  return type;
}

void pack_shape(Inference& inference) {
  Dims shape = inference.shape(0);
  Dim& length = shape[packed_axis(inference.attributes, inference.rank(0))];
  length = word_count(length, grouping_of(inference.attributes), inference.outputs[0].type);
  inference.set_shape(std::move(shape));
}

ElementType unpack_type(const Inference& inference) {
  require_words(inference.input(0).type);
  return uint8;
}

void unpack_shape(Inference& inference) {
  Dims shape = inference.shape(0);
  Dim& length = shape[packed_axis(inference.attributes, inference.rank(0))];
  if (inference.rank(1) != 0) {
    reject("its count must be a scalar, and is {}", inference.input(1).description());
  }
  const Dim count = inference.sizes(1).value()[0];
  const Dim words = word_count(count, grouping_of(inference.attributes), inference.input(0).type);
  if ((count.is_constant() && count.value() < 0) || known_to_differ(words, length)) {
    reject("{} does not hold rows of {} codes", inference.input(0).description(),
           count.to_string());
  }
  length = count;
  inference.set_shape(std::move(shape));
}

/// Makes each row of the output, along the axis, from the same row of the input. `change` is given
/// the output's row as zeros.
template <typename Change>
void change_rows(Computation& computation, Change change) {
  const Tensor& input = computation.tensor(0);
  Tensor output(computation.output_type(), computation.output_shape());
  const int64_t axis = packed_axis(computation.attributes(), std::ssize(input.shape()));
  const int64_t inner = element_count(std::span(input.shape()).subspan(axis + 1));
  const int64_t rows = output.size() == 0 ? 0 : output.size() / output.shape()[axis];
  Row from;
  Row to;
  InterruptionPoll poll;
  for (int64_t row = 0; row < rows; ++row) {
    const auto run_in = [&](const Tensor& tensor) {
      const int64_t length = tensor.shape()[axis];
      return Run{row / inner * length * inner + row % inner, length, inner};
    };
    from.resize(input.shape()[axis]);
    to.assign(output.shape()[axis], 0);
    load_elements(input.type(), input.data(), run_in(input), from.data());
    change(from, to, poll);
    store_elements(output.type(), output.data(), run_in(output), to.data());
  }
  computation.results = {output};
}

void pack(Computation& computation) {
  const Grouping grouping = grouping_of(computation.attributes());
  const int word_bits = bits_of(computation.output_type());
  change_rows(computation, [&](const Row& quants, Row& words, InterruptionPoll& poll) {
    int64_t position = 0;
    for (int64_t first = 0; first < std::ssize(quants); first += grouping.size) {
      poll.count(grouping.size);
      uint64_t group = 0;
      for (int64_t i = std::min<int64_t>(first + grouping.size, std::ssize(quants)) - 1; i >= first;
           --i) {
        group = group * grouping.radix + quants[i];
      }
      for (int bit = 0; bit < grouping.bits; ++bit, ++position) {
        words[position / word_bits] |= static_cast<int64_t>(group >> bit & 1)
                                       << position % word_bits;
      }
    }
  });
}

void unpack(Computation& computation) {
  const Grouping grouping = grouping_of(computation.attributes());
  const int word_bits = bits_of(computation.tensor(0).type());
  change_rows(computation, [&](const Row& words, Row& quants, InterruptionPoll& poll) {
    int64_t position = 0;
    for (int64_t first = 0; first < std::ssize(quants); first += grouping.size) {
      poll.count(grouping.size);
      uint64_t group = 0;
      for (int bit = 0; bit < grouping.bits; ++bit, ++position) {
        group |= static_cast<uint64_t>(words[position / word_bits] >> position % word_bits & 1)
                 << bit;
      }
      for (int64_t i = first; i < std::min<int64_t>(first + grouping.size, std::ssize(quants));
           ++i) {
        quants[i] = static_cast<int64_t>(group % grouping.radix);
        group /= grouping.radix;
      }
    }
  });
}

const BlockFormat& format_of(const Attributes& attributes) {
  const auto& name = attributes.required<std::string>("format");
  const BlockFormat* format = find_block_format(name);
  if (format == nullptr) {
    reject("{} is not a packed format", in_quotes(name));
  }
  return *format;
}

ElementType decoded_type(const Inference& inference) {
  const ElementType type = element_type_from_onnx(inference.attributes.integer("output_dtype", 1));
  if (inference.input(0).type != uint8 || !is_float(type) || is_narrow(type)) {
    reject("it turns uint8 into floats, not {} into {}", name_of(inference.input(0).type),
           name_of(type));
  }
  return type;
}

void decoded_shape(Inference& inference) {
  const BlockFormat& format = format_of(inference.attributes);
  const auto& shape = inference.attributes.required<Integers>("shape");
  if (shape.empty() || shape.back() % format.elements != 0) {
    reject("the shape {} must end in a multiple of {}", to_string(shape), format.elements);
  }
  const int64_t bytes = checked_multiply(element_count(shape) / format.elements, format.bytes);
  if (inference.rank(0) != 1 || known_to_differ(inference.shape(0)[0], bytes)) {
    reject("the shape {} needs uint8[{}], and its input is {}", to_string(shape), bytes,
           inference.input(0).description());
  }
  inference.set_shape({shape.begin(), shape.end()});
}

/// The last axis holds the blocks of one row.
void decoded_rows_shape(Inference& inference) {
  const BlockFormat& format = format_of(inference.attributes);
  const auto width = inference.attributes.required<int64_t>("width");
  Dims shape = inference.shape(0);
  if (shape.empty() || width % format.elements != 0 ||
      known_to_differ(shape.back(), checked_multiply(width / format.elements, format.bytes))) {
    reject("{} does not hold rows of {} values in {}", inference.input(0).description(), width,
           format.name);
  }
  shape.back() = width;
  inference.set_shape(shape);
}

void decode_blocks(Computation& computation) {
  const BlockFormat& format = format_of(computation.attributes());
  const std::uint8_t* bytes = computation.tensor(0).values<std::uint8_t>().data();
  Tensor output(computation.output_type(), computation.output_shape());
  std::vector<double> values(format.elements);
  InterruptionPoll poll;
  for (int64_t block = 0; block < output.size() / format.elements; ++block) {
    poll.count(format.elements);
    for (int index = 0; index < format.elements; ++index) {
      values[index] = format.element({bytes + block * format.bytes}, index);
    }
    store_elements(output.type(), output.data(), {block * format.elements, format.elements},
                   values.data());
  }
  computation.results = {output};
}

void import_as_weight(Import& node, std::string_view name) {
  node.results = {add_or_compute(node.builder, name, node.inputs, node.attributes)};
}

}  // namespace

constexpr auto pack_table = std::to_array<Operator>({
    {.name = "Pack",
     .attributes = "axis bits group_size output_type radix",
     .import = [](Import& node) { import_as_weight(node, "Pack"); },
     .type = pack_type,
     .shape = pack_shape,
     .compute = pack},
    {.name = "Unpack",
     .min_inputs = 2,
     .max_inputs = 2,
     .attributes = "axis bits group_size radix",
     .import = [](Import& node) { import_as_weight(node, "Unpack"); },
     .type = unpack_type,
     .shape = unpack_shape,
     .compute = unpack},
    {.name = "DequantizePacked",
     .attributes = "format output_dtype shape",
     .import = [](Import& node) { import_as_weight(node, "DequantizePacked"); },
     .type = decoded_type,
     .shape = decoded_shape,
     .compute = decode_blocks},
    {.name = "DequantizePackedRows",
     .internal = true,
     .type = decoded_type,
     .shape = decoded_rows_shape,
     .compute = decode_blocks},
});
extern constexpr OperatorTable pack_operators = pack_table;

}  // namespace tenon
