// Operators that select elements by their values, so that the data decides how many there are. The
// host finds the indices, and a Gather fetches the elements. See also planned_selection.h.

#include <cmath>
#include <numeric>

#include "base/numeric/elements.h"
#include "base/threads/interruption.h"
#include "ops/framework/builder.h"
#include "ops/framework/computation.h"
#include "ops/framework/hash_table.h"
#include "ops/indexing/planned_selection.h"

namespace tenon {
namespace {

using Indices = CountedVector<int64_t>;

using enum ElementType;

ElementType index_type(const Inference& /*inference*/) {
  return int64;
}

/// A float tensor's elements. A complex one gives its real part, then its imaginary part.
CountedVector<double> reals_of(const Tensor& tensor) {
  if (!is_complex(tensor.type())) {
    return counted_elements_of<double>(tensor);
  }
  const bool is_single = tensor.type() == ElementType::complex64;
  CountedVector<double> parts(2 * tensor.size());
  load_elements(is_single ? ElementType::float32 : ElementType::float64, tensor.data(),
                {.count = std::ssize(parts)}, parts.data());
  return parts;
}

/// Returns work(keys), with the same number of keys for each element, in a type that orders them.
template <typename Work>
Indices with_keys(const Tensor& tensor, Work work) {
  if (tensor.type() == ElementType::string) {
    return work(tensor.strings());
  }
  if (is_integer(tensor.type()) || tensor.type() == ElementType::boolean) {
    const Indices keys = counted_elements_of<int64_t>(tensor);
    if (tensor.type() == ElementType::uint64) {
      const CountedVector<std::uint64_t> bits(keys.begin(), keys.end());
      return work(std::span(bits));
    }
    return work(std::span(keys));
  }
  const CountedVector<double> keys = reals_of(tensor);
  return work(std::span(keys));
}

/// Among `count` row-major elements from `first` on, and counted from there.
Indices nonzero_positions(Tensor input, int64_t first, int64_t count) {
  const Tensor block =
      Tensor::borrow(input.type(), {count},
                     static_cast<std::byte*>(input.data()) + first * width_of(input.type()));
  const auto find = [&]<typename Key>(std::span<const Key> keys) {
    // A branch on the data would be mispredicted half the time.
    Indices found(keys.size());
    int64_t* next = found.data();
    for (const Key& key : keys) {
      *next = &key - keys.data();
      next += key != Key() ? 1 : 0;
    }
    found.resize(next - found.data());
    return found;
  };
  if (input.type() == ElementType::boolean) {
    return find(std::span(static_cast<const std::uint8_t*>(block.data()), count));
  }
  Indices positions = with_keys(block, find);
  if (is_complex(input.type())) {
    std::ranges::transform(positions, positions.begin(), [](int64_t part) { return part / 2; });
    positions.erase(std::ranges::unique(positions).begin(), positions.end());
  }
  return positions;
}

void find_nonzero(Computation& computation) {
  // The keys of all the elements at once could take eight times the input's memory.
  constexpr int64_t block_elements = 1 << 14;
  const Tensor& input = computation.tensor(0);
  std::vector<Indices> blocks;
  int64_t count = 0;
  for (int64_t first = 0; first < input.size(); first += block_elements) {
    Interruption::check();
    blocks.push_back(
        nonzero_positions(input, first, std::min(block_elements, input.size() - first)));
    // A sparse block must not keep the memory of a full one.
    if (2 * blocks.back().size() < blocks.back().capacity() && input.size() > block_elements) {
      blocks.back() = Indices(blocks.back());
    }
    count += std::ssize(blocks.back());
  }
  const Shape& shape = input.shape();
  Tensor result(int64, {std::ssize(shape), count});
  int64_t* column = result.values<int64_t>().data();
  for (int64_t block = 0; block < std::ssize(blocks) && !shape.empty(); ++block) {
    Interruption::check();
    const int64_t found = std::ssize(blocks[block]);
    std::ranges::transform(blocks[block], column,
                           [&](int64_t within) { return block * block_elements + within; });
    // What is left of each position stays in the first row.
    for (int64_t axis = std::ssize(shape) - 1; axis > 0; --axis) {
      const int64_t size = shape[axis];
      for (int64_t i = 0; i < found; ++i) {
        const int64_t rest = column[i] / size;
        column[axis * count + i] = column[i] - rest * size;
        column[i] = rest;
      }
    }
    column += found;
  }
  computation.results = {result};
}

/// The data and the axis of a node that flattens its data if it has no axis.
std::pair<Value*, Attributes> data_along_axis(Import& node) {
  Value* data = node.inputs[0];
  if (!node.attributes.has("axis")) {
    data = node.builder.add("Reshape", {data, node.builder.integers({-1})});
  }
  return {data, {{"axis", node.attributes.integer("axis", 0)}}};
}

void import_compress(Import& node) {
  Builder& builder = node.builder;
  const Fact& condition = node.inputs[1]->fact;
  if (condition.type != ElementType::boolean || (condition.shape && condition.rank() != 1)) {
    reject("its condition must be a list of bool, and is {}", condition.description());
  }
  Value* indices =
      builder.add("Squeeze", {builder.add("NonZero", {node.inputs[1]}), builder.integers({0})});
  const auto [data, axis] = data_along_axis(node);
  node.results = {builder.add("Gather", {data, indices}, axis)};
}

void import_unique(Import& node) {
  const auto [data, axis] = data_along_axis(node);
  node.results =
      node.builder.add_node(*find_operator("UniqueIndices"), {data}, node.attributes, 3).outputs;
  node.results.insert(node.results.begin(),
                      node.builder.add("Gather", {data, node.results[0]}, axis));
}

int64_t unique_axis(const Attributes& attributes, int64_t rank) {
  return resolve_axis(attributes.integer("axis", 0), rank);
}

void unique_shape(Inference& inference) {
  const Dim count = Dim::unknown_size();
  inference.set_shape({count}, 0);
  inference.set_shape({inference.shape(0)[unique_axis(inference.attributes, inference.rank(0))]},
                      1);
  inference.set_shape({count}, 2);
}

/// Every NaN is the same, and the last.
template <typename Key>
bool is_less(const Key& left, const Key& right) {
  if constexpr (std::is_floating_point_v<Key>) {
    return left < right || (std::isnan(right) && !std::isnan(left));
  } else {
    return left < right;
  }
}

/// For each of `length` things: its rank among the distinct ones.
Indices ranks_by(int64_t length, FunctionRef<bool(int64_t, int64_t)> comes_before) {
  Indices order(length);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, comes_before);
  Indices ranks(length);
  for (int64_t i = 1; i < length; ++i) {
    ranks[order[i]] = ranks[order[i - 1]] + (comes_before(order[i - 1], order[i]) ? 1 : 0);
  }
  return ranks;
}

/// The same, but only one of each kind is sorted. Nothing if there are many kinds.
std::optional<Indices> ranks_of_few(int64_t length, FunctionRef<int64_t(int64_t)> hash_of,
                                    FunctionRef<bool(int64_t, int64_t)> comes_before) {
  const int64_t most_kinds = std::min<int64_t>(length / 4, 16384);
  HashTable kinds(most_kinds + 1);
  Indices firsts;
  Indices ranks(length);
  for (int64_t index = 0; index < length; ++index) {
    int64_t& kind = kinds.enter(hash_of(index), [&](int64_t other) {
      return !comes_before(firsts[other], index) && !comes_before(index, firsts[other]);
    });
    if (kind == absent) {
      if (std::ssize(firsts) == most_kinds) {
        return std::nullopt;
      }
      kind = std::ssize(firsts);
      firsts.push_back(index);
    }
    ranks[index] = kind;
  }
  const Indices by_kind = ranks_by(std::ssize(firsts), [&](int64_t left, int64_t right) {
    return comes_before(firsts[left], firsts[right]);
  });
  std::ranges::transform(ranks, ranks.begin(), [&](int64_t kind) { return by_kind[kind]; });
  return ranks;
}

template <typename Key>
int64_t hash_of(const Key& key) {
  if constexpr (std::is_floating_point_v<Key>) {
    // Adding zero turns -0 into +0.
    return std::isnan(key) ? 1 : std::bit_cast<int64_t>(key + 0.0);
  } else {
    return static_cast<int64_t>(std::hash<Key>()(key));
  }
}

/// The keys are [outer, length, inner], and a slice is one place along the middle axis.
template <typename Key>
Indices rank_slices(std::span<const Key> keys, int64_t outer, int64_t length) {
  const int64_t inner = keys.empty() ? 0 : std::ssize(keys) / outer / length;
  InterruptionPoll poll;
  const auto comes_before = [&](int64_t left, int64_t right) {
    poll.count();
    for (int64_t start = 0; start < std::ssize(keys); start += length * inner) {
      for (int64_t i = start; i < start + inner; ++i) {
        poll.count();
        const Key& x = keys[i + left * inner];
        const Key& y = keys[i + right * inner];
        if (is_less(x, y) || is_less(y, x)) {
          return is_less(x, y);
        }
      }
    }
    return false;
  };
  if (std::ssize(keys) == length) {
    const auto hash = [&](int64_t index) { return hash_of(keys[index]); };
    const auto is_earlier = [&](int64_t left, int64_t right) {
      poll.count();
      return is_less(keys[left], keys[right]);
    };
    std::optional<Indices> ranks = ranks_of_few(length, hash, is_earlier);
    return ranks ? std::move(*ranks) : ranks_by(length, is_earlier);
  }
  return ranks_by(length, comes_before);
}

/// Numbers the groups in the order in which they first appear.
void renumber(Indices& groups) {
  Indices numbers(groups.size(), -1);
  int64_t count = 0;
  InterruptionPoll poll;
  for (int64_t& group : groups) {
    poll.count();
    numbers[group] = numbers[group] < 0 ? count++ : numbers[group];
    group = numbers[group];
  }
}

/// The outputs of Unique after its first.
void find_unique(Computation& computation) {
  const Tensor& input = computation.tensor(0);
  const Shape& shape = input.shape();
  const int64_t axis = unique_axis(computation.attributes(), std::ssize(shape));
  const int64_t outer = element_count(std::span(shape).first(axis));
  Indices groups =
      with_keys(input, [&](auto keys) { return rank_slices(keys, outer, shape[axis]); });
  if (!computation.attributes().flag("sorted", true)) {
    renumber(groups);
  }
  Indices firsts(groups.empty() ? 0 : std::ranges::max(groups) + 1);
  Indices counts(firsts.size());
  InterruptionPoll poll;
  for (int64_t index = shape[axis] - 1; index >= 0; --index) {
    poll.count();
    firsts[groups[index]] = index;
    ++counts[groups[index]];
  }
  for (const Indices* list : {&firsts, &groups, &counts}) {
    computation.results.emplace_back(make_tensor(int64, {std::ssize(*list)}, *list));
  }
}

}  // namespace

constexpr auto nonzero_unique_table = std::to_array<Operator>({
    {.name = "NonZero",
     .traits = {.host_reason = shape_from_data},
     .type = index_type,
     .shape =
         [](Inference& inference) {
           inference.set_shape({inference.rank(0), Dim::unknown_size()});
         },
     .compute = find_nonzero,
     .on_device = nonzero_on_device},
    {.name = "Compress",
     .min_inputs = 2,
     .max_inputs = 2,
     .attributes = "axis",
     .import = import_compress},
    {.name = "Unique", .max_outputs = 4, .attributes = "axis sorted", .import = import_unique},
    {.name = "UniqueIndices",
     .internal = true,
     .traits = {.host_reason = shape_from_data},
     .type = index_type,
     .shape = unique_shape,
     .compute = find_unique,
     .on_device = unique_on_device},
});
extern constexpr OperatorTable nonzero_unique_operators = nonzero_unique_table;

}  // namespace tenon
