#include "runtime/plan/chains.h"

namespace tenon {
namespace {

constexpr size_t max_links = 3;

}  // namespace

Chains::Chains(std::span<const PlannedOperation> operations, std::span<const int64_t> buffer_bytes,
               std::vector<bool> is_in_arena)
    : operations_(operations),
      buffer_bytes_(buffer_bytes),
      is_in_arena_(std::move(is_in_arena)),
      uses_(buffer_bytes.size()) {
  for (const PlannedOperation& recorded : operations) {
    for (const Place& place : recorded.places) {
      if (place.buffer >= 0) {
        ++uses_[place.buffer];
      }
    }
  }
}

/// The maker fills a buffer, and the reader reads it once, whole and in the same order. The reader
/// writes elsewhere, and reads nothing else that the chain has made.
std::optional<size_t> Chains::linked_input(const PlannedOperation& maker,
                                           const PlannedOperation& reader) const {
  const int buffer = maker.places.back().buffer;
  const auto is_whole = [&](const Layout& layout) {
    return layout.is_row_major() &&
           layout.size() * width_of(layout.type) == buffer_bytes_[buffer] &&
           layout.type == maker.operation->output().type;
  };
  if (maker.operation->outputs.size() != 1 || !is_whole(maker.operation->output())) {
    return std::nullopt;
  }
  const PlannedOperation* first = &maker + 1 - chain_.size();
  const auto is_from_chain = [&](const Place& place) {
    return std::any_of(first, &reader, [&](const PlannedOperation& link) {
      return link.places.back().buffer == place.buffer;
    });
  };
  const size_t input =
      std::ranges::find(reader.places, buffer, &Place::buffer) - reader.places.begin();
  const bool is_linked = input < reader.operation->inputs.size() &&
                         is_whole(reader.operation->inputs[input]) &&
                         std::ranges::count_if(reader.places, is_from_chain) == 1;
  return is_linked ? std::optional(input) : std::nullopt;
}

std::span<const Link> Chains::starting_at(size_t index) {
  chain_.assign(1, {operations_[index].operation.get()});
  for (; chain_.size() < max_links && index + 1 < operations_.size(); ++index) {
    const std::optional<size_t> input = linked_input(operations_[index], operations_[index + 1]);
    if (!input) {
      break;
    }
    const int buffer = operations_[index].places.back().buffer;
    chain_.back().has_other_readers = uses_[buffer] > 2 || !is_in_arena_[buffer];
    chain_.push_back({operations_[index + 1].operation.get(), *input});
  }
  return chain_;
}

}  // namespace tenon
