// StringConcat and StringSplit.

#include "base/shape.h"
#include "base/text/string_list.h"
#include "ops/framework/computation.h"
#include "ops/framework/view.h"
#include "ops/text/string_input.h"

namespace tenon {
namespace {

void concat_shape(Inference& inference) {
  inference.set_shape(broadcast_shapes(inference.shape(0), inference.shape(1)));
}

void compute_concat(Computation& computation) {
  const Shape shape = computation.output_shape();
  const Tensor& left = computation.tensor(0);
  const Tensor& right = computation.tensor(1);
  const View left_view = broadcast_to({Layout::row_major(left.type(), left.shape())}, shape);
  const View right_view = broadcast_to({Layout::row_major(right.type(), right.shape())}, shape);
  const int64_t count = element_count(shape);
  StringList joined;
  for (int64_t index = 0; index < count; ++index) {
    joined.add({left.strings()[left_view.offset_at(index, left_view.rank())],
                right.strings()[right_view.offset_at(index, right_view.rank())]});
  }
  computation.results = {joined.to_tensor(shape)};
}

using Pieces = CountedVector<std::string_view>;

/// The length in bytes of the white space character, in Unicode's sense, that starts `text`, or 0.
size_t leading_space(std::string_view text) {
  constexpr auto wide_spaces = std::to_array<std::string_view>(
      {"\u0085", "\u00a0", "\u1680", "\u2000", "\u2001", "\u2002", "\u2003", "\u2004", "\u2005",
       "\u2006", "\u2007", "\u2008", "\u2009", "\u200a", "\u2028", "\u2029", "\u202f", "\u205f",
       "\u3000"});
  const auto first = static_cast<unsigned char>(text[0]);
  if (first < 0x80) {
    return first == ' ' || (first >= '\t' && first <= '\r') ? 1 : 0;
  }
  for (const std::string_view space : wide_spaces) {
    if (text.starts_with(space)) {
      return space.size();
    }
  }
  return 0;
}

/// Once the splits are used up, the last piece grows over the words that follow it.
Pieces split_at_spaces(std::string_view text, int64_t max_splits) {
  Pieces pieces;
  bool is_in_word = false;
  size_t start = 0;
  InterruptionPoll poll;
  for (size_t position = 0; position < text.size();) {
    poll.count();
    if (const size_t length = leading_space(text.substr(position))) {
      position += length;
      is_in_word = false;
      continue;
    }
    if (!is_in_word && std::ssize(pieces) <= max_splits) {
      pieces.emplace_back();
      start = position;
    }
    is_in_word = true;
    ++position;
    pieces.back() = text.substr(start, position - start);
  }
  return pieces;
}

Pieces split_at(std::string_view delimiter, std::string_view text, int64_t max_splits) {
  Pieces pieces;
  InterruptionPoll poll;
  while (std::ssize(pieces) < max_splits) {
    poll.count();
    const size_t position = text.find(delimiter);
    if (position == std::string_view::npos) {
      break;
    }
    pieces.push_back(text.substr(0, position));
    text.remove_prefix(position + delimiter.size());
  }
  pieces.push_back(text);
  return pieces;
}

void split_types(Inference& inference) {
  inference.set_type(require_strings(inference));
  inference.set_type(ElementType::int64, 1);
}

void split_shape(Inference& inference) {
  Dims shape = inference.shape(0);
  inference.set_shape(shape, 1);
  shape.push_back(Dim::unknown_size());
  inference.set_shape(std::move(shape));
}

void compute_split(Computation& computation) {
  const Tensor& input = computation.tensor(0);
  const std::string delimiter = computation.attributes().text("delimiter", "");
  const int64_t stated = computation.attributes().integer("maxsplit", -1);
  const int64_t max_splits = stated < 0 ? std::numeric_limits<int64_t>::max() : stated;
  CountedVector<Pieces> rows;
  CountedVector<int64_t> counts;
  InterruptionPoll poll;
  for (const std::string_view text : input.strings()) {
    poll.count(1 + std::ssize(text));
    rows.push_back(delimiter.empty() ? split_at_spaces(text, max_splits)
                                     : split_at(delimiter, text, max_splits));
    counts.push_back(std::ssize(rows.back()));
  }
  const int64_t width = counts.empty() ? 0 : std::ranges::max(counts);
  Shape shape = input.shape();
  shape.push_back(width);
  Pieces padded(element_count(shape));
  for (int64_t row = 0; row < std::ssize(rows); ++row) {
    poll.count(1 + width);
    std::ranges::copy(rows[row], padded.begin() + row * width);
  }
  computation.results = {Tensor::from_strings(shape, padded),
                         make_tensor(ElementType::int64, input.shape(), counts)};
}

}  // namespace

constexpr auto string_split_concat_table = std::to_array<Operator>({
    {.name = "StringConcat",
     .min_inputs = 2,
     .max_inputs = 2,
     .type = require_strings,
     .shape = concat_shape,
     .compute = compute_concat},
    {.name = "StringSplit",
     .max_outputs = 2,
     .attributes = "delimiter maxsplit",
     .types = split_types,
     .shape = split_shape,
     .compute = compute_split},
});
extern constexpr OperatorTable string_split_concat_operators = string_split_concat_table;

}  // namespace tenon
