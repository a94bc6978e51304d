#include "runtime/fuse/map.h"

#include <numeric>

namespace tenon {
namespace {

/// A piece with shorter runs would use little of each line of memory that it touches.
constexpr int64_t least_run_bytes = 16;

/// Gives an operation's operand its layout, and returns its place.
Place put(const Access& access, Operation& operation, size_t operand) {
  const int64_t byte_offset = access.offset * width_of(access.layout.type);
  const size_t input_count = operation.inputs.size();
  Layout& layout =
      operand < input_count ? operation.inputs[operand] : operation.outputs[operand - input_count];
  layout = access.layout;
  layout.alignment = std::gcd(byte_offset, buffer_alignment);
  return {access.buffer, byte_offset};
}

void split_axes(Map& map, const IndexMap& index_map) {
  for (Access& operand : map.operands) {
    if (operand.buffer >= 0) {
      operand.layout = index_map.split(operand.layout);
    }
  }
}

void merge_axes_of(Map& map) {
  std::vector<Layout*> layouts;
  for (Access& operand : map.operands) {
    if (operand.buffer >= 0) {
      layouts.push_back(&operand.layout);
    }
  }
  merge_axes(layouts);
}

/// Builds a map that loads each of its inputs once.
class Composition {
 public:
  Term load(const Access& input) {
    if (input.buffer < 0) {
      return {};
    }
    const auto index =
        static_cast<size_t>(std::ranges::find(map_.operands, input) - map_.operands.begin());
    if (index == loads_.size()) {
      map_.operands.push_back(input);
      loads_.push_back(load_input(program_, index, input.layout.type));
    }
    return loads_[index];
  }

  Term compute(const Map& map, std::span<const Term> inputs) {
    return map.program ? inline_program(program_, *map.program, inputs) : inputs[0];
  }

  Map store(Term result, const Access& output) && {
    if (program_.instructions.size() > 1 || loads_.empty()) {
      map_.program = std::make_shared<const Program>(finish(result));
    }
    map_.operands.push_back(output);
    merge_axes_of(map_);
    return std::move(map_);
  }

 private:
  Map map_;
  Program program_;
  std::vector<Term> loads_;
};

std::optional<Map> inline_writer(Map reader, size_t input, const Map& writer) {
  const std::optional<IndexMap> index_map = IndexMap::find(reader.operands[input], writer.output());
  if (!index_map) {
    return std::nullopt;
  }
  split_axes(reader, *index_map);
  Composition composition;
  std::vector<Term> sources;
  for (const Access& source : writer.inputs()) {
    sources.push_back(
        source.buffer < 0 ? Term() : composition.load({index_map->gather(source), source.buffer}));
  }
  const Term inlined = composition.compute(writer, sources);
  std::vector<Term> terms;
  for (const Access& operand : reader.inputs()) {
    terms.push_back(operand == reader.operands[input] ? inlined : composition.load(operand));
  }
  const Term result = composition.compute(reader, terms);
  return std::move(composition).store(result, reader.output());
}

Map sliced(Map map, int64_t axis, int64_t first, int64_t end) {
  for (Access& operand : map.operands) {
    if (operand.buffer >= 0) {
      operand.offset += first * operand.layout.strides[axis];
      operand.layout.shape[axis] = end - first;
    }
  }
  return map;
}

/// The elements that one part of a Concat has in each row of the result.
int64_t run_of(const Map& writer) {
  Layout part = writer.output().layout;
  merge_axes({&part});
  return part.strides.back() == 1 ? part.shape.back() : 1;
}

/// Each piece is the positions along one axis that start in a writer's part of the rows.
std::vector<Map> inline_in_pieces(Map reader, size_t input, std::span<const Map> writers) {
  int64_t row = 0;
  int64_t size = 0;
  for (const Map& writer : writers) {
    row += run_of(writer);
    size += writer.output().layout.size();
  }
  const Placed rows{Layout::row_major(writers[0].output().layout.type, {size / row, row})};
  const std::optional<IndexMap> by_rows = IndexMap::find(reader.operands[input], rows);
  if (!by_rows || reader.counts()) {
    return {};
  }
  split_axes(reader, *by_rows);
  const Placed columns = by_rows->gather({{rows.layout.type, rows.layout.shape, {0, 1}}});
  const auto widest = std::ranges::max_element(columns.layout.strides);
  const int64_t axis = widest - columns.layout.strides.begin();
  const auto first_from = [&](int64_t column) {
    const int64_t distance = std::max<int64_t>(column - columns.offset, 0);
    return std::min(ceil_div(distance, std::max<int64_t>(*widest, 1)), columns.layout.shape[axis]);
  };
  std::vector<Map> pieces;
  int64_t covered = 0;
  for (const Map& writer : writers) {
    const int64_t first = first_from(writer.output().offset);
    const int64_t end = first_from(writer.output().offset + run_of(writer));
    if (first == end) {
      continue;
    }
    std::optional<Map> piece = inline_writer(sliced(reader, axis, first, end), input, writer);
    const int64_t run_bytes = run_of(writer) * width_of(rows.layout.type);
    if (!piece || (reader.program && run_bytes < least_run_bytes)) {
      return {};
    }
    covered += end - first;
    pieces.push_back(std::move(*piece));
  }
  return covered == columns.layout.shape[axis] ? pieces : std::vector<Map>();
}

}  // namespace

Access access_of(const PlannedOperation& planned, size_t operand) {
  const Layout& layout = planned.operation->operand(operand);
  const Place& place = planned.places[operand];
  return {{layout, place.buffer < 0 ? 0 : place.byte_offset / width_of(layout.type)}, place.buffer};
}

PlannedOperation with_operand(const PlannedOperation& planned, size_t operand,
                              const Access& access) {
  Operation operation = *planned.operation;
  std::vector<Place> places = planned.places;
  places[operand] = put(access, operation, operand);
  return {std::make_shared<const Operation>(std::move(operation)), std::move(places), planned.node};
}

std::optional<Map> Map::of(const PlannedOperation& planned) {
  if (!is_map(*planned.operation)) {
    return std::nullopt;
  }
  const auto* elementwise = std::get_if<Elementwise>(&planned.operation->primitive);
  Map map{elementwise == nullptr ? nullptr : elementwise->program, {}};
  for (size_t operand = 0; operand < planned.places.size(); ++operand) {
    map.operands.push_back(access_of(planned, operand));
    // So that equal accesses compare equal.
    map.operands.back().layout.alignment = 1;
  }
  return map;
}

PlannedOperation Map::planned_for(const Node* node) const {
  return planned_on(program ? Primitive(Elementwise{program}) : Copy{}, operands, node);
}

PlannedOperation planned_on(Primitive primitive, std::span<const Access> operands,
                            const Node* node) {
  Operation operation{std::move(primitive), std::vector<Layout>(operands.size() - 1),
                      std::vector<Layout>(1)};
  std::vector<Place> places;
  for (const Access& operand : operands) {
    places.push_back(put(operand, operation, places.size()));
  }
  return {std::make_shared<const Operation>(std::move(operation)), std::move(places), node};
}

bool Map::counts() const {
  return program && program->reads_position();
}

std::optional<Map> Map::redirected(size_t operand, const Access& from, const Access& to) const {
  const std::optional<IndexMap> index_map = IndexMap::find(operands[operand], from);
  if (!index_map) {
    return std::nullopt;
  }
  Map map = *this;
  split_axes(map, *index_map);
  map.operands[operand] = {index_map->gather(to), to.buffer};
  merge_axes_of(map);
  return map;
}

std::vector<Map> inline_writers(const Map& reader, size_t input, std::span<const Map> writers) {
  for (const Map& writer : writers) {
    if (std::optional<Map> whole = inline_writer(reader, input, writer)) {
      return {std::move(*whole)};
    }
  }
  return writers.size() > 1 ? inline_in_pieces(reader, input, writers) : std::vector<Map>();
}

}  // namespace tenon
