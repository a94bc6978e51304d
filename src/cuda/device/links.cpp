#include "cuda/device/links.h"

namespace tenon::cuda {
namespace {

constexpr size_t max_links = 3;

/// The last of `links` fills a buffer, and the reader reads it once, whole and in the same order.
/// The reader writes elsewhere, and reads nothing else that the links have made.
std::optional<size_t> linked_input(const Region& region, std::span<const PlannedOperation> links,
                                   const PlannedOperation& reader) {
  const PlannedOperation& maker = links.back();
  const int buffer = maker.places.back().buffer;
  const auto is_whole = [&](const Layout& layout) {
    return layout.is_row_major() &&
           layout.size() * width_of(layout.type) == region.buffers[buffer].bytes &&
           layout.type == maker.operation->output().type;
  };
  if (maker.operation->outputs.size() != 1 || !is_whole(maker.operation->output())) {
    return std::nullopt;
  }
  const auto is_from_chain = [&](const Place& place) {
    return std::ranges::any_of(links, [&](const PlannedOperation& link) {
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

}  // namespace

void find_chain(const Region& region, size_t first, std::vector<Link>& chain) {
  const std::span<const PlannedOperation> rest = region.operations.subspan(first);
  chain.assign(1, {rest[0].operation.get()});
  for (size_t next = 1; next < std::min(max_links, rest.size()); ++next) {
    const std::optional<size_t> input = linked_input(region, rest.first(next), rest[next]);
    if (!input) {
      break;
    }
    const Region::Buffer& buffer = region.buffers[rest[next - 1].places.back().buffer];
    chain.back().has_other_readers = buffer.uses > 2 || !buffer.is_temporary;
    chain.push_back({rest[next].operation.get(), *input});
  }
}

bool takes_program_before(const Operation& operation) {
  const Primitive& primitive = operation.primitive;
  return std::holds_alternative<Reduce>(primitive) ||
         std::holds_alternative<Normalize>(primitive) ||
         std::holds_alternative<Softmax>(primitive) || std::holds_alternative<Rope>(primitive) ||
         std::holds_alternative<NormalizeGradient>(primitive) ||
         std::holds_alternative<ColumnSums>(primitive);
}

}  // namespace tenon::cuda
