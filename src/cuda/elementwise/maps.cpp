#include "cuda/elementwise/maps.h"

#include <bit>
#include <cstring>
#include <numeric>

#include "base/error.h"
#include "cuda/device/steps.h"
#include "cuda/elementwise/map_parameters.h"

namespace tenon::cuda {
namespace {

/// The kernel counts a little past a piece's end, in 32 bits.
constexpr int64_t most_reach = int64_t{1} << 30;
constexpr size_t most_maps = 128;
/// Each makes the module slower to compile, and all get the registers of the largest.
constexpr size_t most_formulas = 4;
/// Of the largest piece, in one round.
constexpr int64_t most_turns = 16;
/// With fewer on a multiprocessor, all the threads run at once, and latency counts.
constexpr int64_t busy_elements = 8192;

/// An operand of a piece.
struct Operand {
  Layout layout;
  /// Among the step's addresses. It is -1 for the position.
  int64_t address = -1;
  /// In elements.
  int64_t offset = 0;
};

struct Piece {
  size_t formula;
  std::vector<std::uint64_t> constants;
  /// The loads, the output, and perhaps the position.
  std::vector<Operand> operands;
  size_t output;
  /// If its threads take several rows: each operand's stride from one to the next.
  Shape row_steps{};

  const Shape& shape() const { return operands[0].layout.shape; }

  void merge() {
    std::vector<Layout*> layouts;
    layouts.reserve(operands.size());
    for (Operand& operand : operands) {
      layouts.push_back(&operand.layout);
    }
    merge_axes(layouts);
  }
};

/// A copy only moves bits, so it is compiled for one type of each width.
Program program_of(const Operation& operation) {
  if (const auto* elementwise = std::get_if<Elementwise>(&operation.primitive)) {
    return *elementwise->program;
  }
  const ElementType type = moved_as(operation.output().type);
  Program program;
  load_input(program, 0, type == ElementType::complex128 ? ElementType::uint64 : type);
  return program;
}

/// An element of 16 bytes is copied as two words.
Layout in_words(Layout layout) {
  if (width_of(layout.type) == 16) {
    layout.type = ElementType::uint64;
    std::ranges::for_each(layout.strides, [](int64_t& stride) { stride *= 2; });
    layout.shape.push_back(2);
    layout.strides.push_back(1);
  }
  return layout;
}

/// Puts a short run of `inner` innermost, and `across` around that, so that an operand that is
/// contiguous along either uses whole sectors of memory.
void walk_in_tiles(Piece& piece, int64_t inner, int64_t across, int64_t run) {
  for (Operand& operand : piece.operands) {
    Layout& layout = operand.layout;
    const Layout old = layout;
    layout.shape[inner] /= run;
    layout.strides[inner] *= run;
    layout.shape[across] = 1;
    layout.shape.insert(layout.shape.end(), {old.shape[across], run});
    layout.strides.insert(layout.strides.end(), {old.strides[across], old.strides[inner]});
  }
  piece.merge();
}

/// For a piece that transposes: its largest operands are contiguous along different axes.
void tile_if_transposed(Piece& piece, int64_t lanes) {
  const int64_t last = std::ssize(piece.shape()) - 1;
  for (const Operand& operand : piece.operands) {
    const Shape& strides = operand.layout.strides;
    const int64_t axis = std::ranges::find(strides, 1) - strides.begin();
    if (axis >= last || std::abs(strides[last]) < lanes || piece.shape()[last] < lanes ||
        last + 1 >= max_axes) {
      continue;
    }
    for (const int64_t run : {4 * lanes, 2 * lanes, lanes}) {
      for (const auto& [inner, across] : {std::pair(last, axis), std::pair(axis, last)}) {
        if (piece.shape()[inner] % run == 0) {
          walk_in_tiles(piece, inner, across, run);
          return;
        }
      }
    }
  }
}

/// Adds the piece, in halves until its sizes and offsets fit the kernel.
void add_in_parts(Piece piece, std::vector<Piece>& pieces) {
  const Shape shape = piece.shape();
  int64_t widest =
      std::ranges::find_if(shape, [](int64_t size) { return size > 1; }) - shape.begin();
  bool fits = element_count(shape) <= most_reach;
  for (const Operand& operand : piece.operands) {
    Shape reaches = shape;
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      reaches[axis] = (shape[axis] - 1) * std::abs(operand.layout.strides[axis]);
    }
    if (std::accumulate(reaches.begin(), reaches.end(), int64_t{0}) > most_reach) {
      widest = std::ranges::max_element(reaches) - reaches.begin();
      fits = false;
    }
  }
  if (fits) {
    piece.merge();
    pieces.push_back(std::move(piece));
    return;
  }
  const int64_t half = shape[widest] / 2;
  Piece rest = piece;
  for (size_t index = 0; index < piece.operands.size(); ++index) {
    piece.operands[index].layout.shape[widest] = half;
    rest.operands[index].layout.shape[widest] -= half;
    rest.operands[index].offset += half * rest.operands[index].layout.strides[widest];
  }
  add_in_parts(std::move(piece), pieces);
  add_in_parts(std::move(rest), pieces);
}

/// Whether its runs of lanes are contiguous, and start on whole words.
bool has_aligned_runs(const Operand& operand, int64_t lanes) {
  const Layout& layout = operand.layout;
  const int64_t width = width_of(layout.type);
  int64_t steps = layout.alignment | operand.offset * width;
  for (int64_t axis = 0; axis < layout.rank() - 1; ++axis) {
    steps |= layout.strides[axis] * width;
  }
  return layout.stride(-1) == 1 && steps % std::min<int64_t>(lanes * width, 16) == 0;
}

PieceHead head_of(const Piece& piece, int64_t lanes) {
  const Operand& output = piece.operands[piece.output];
  const Layout& layout = output.layout;
  // Where neighbouring results share sectors of memory, neighbouring threads should store them.
  const bool is_wide = (has_aligned_runs(output, lanes) || std::abs(layout.stride(-1)) >= lanes) &&
                       (layout.rank() == 1 || layout.extent(-1) % lanes == 0);
  const auto is_aligned = [&](const Operand& load) {
    return load.layout.stride(-1) == 0 || has_aligned_runs(load, lanes);
  };
  return {static_cast<int>(layout.size()),
          is_wide ? static_cast<int>(layout.size() / lanes * lanes) : 0,
          static_cast<int>(layout.rank()),
          static_cast<int>(piece.formula),
          std::ranges::all_of(std::span(piece.operands).first(piece.output), is_aligned),
          !piece.row_steps.empty()};
}

/// The loads that all its rows share, if those are several, and the program is short enough to be
/// repeated for each row.
std::uint64_t held_loads_of(const Piece& piece, const Program& program) {
  constexpr size_t most_instructions = 32;
  constexpr int most_varying = 3;
  std::uint64_t held = 0;
  for (size_t load = 0; piece.shape().size() > 1 && load < piece.output; ++load) {
    held |= std::uint64_t{piece.operands[load].layout.stride(-2) == 0} << load;
  }
  const bool pays = std::popcount(held) > 1 &&
                    std::cmp_less_equal(piece.output, std::popcount(held) + most_varying) &&
                    program.instructions.size() <= most_instructions && !program.reads_position();
  return pays ? held : 0;
}

/// Lets its threads take several rows each, if its operands allow.
void take_rows(Piece& piece, const Formula& formula) {
  const PieceHead head = head_of(piece, formula.lanes);
  if (head.rank < 2 || !head.is_aligned || head.wide_count != head.count ||
      !has_aligned_runs(piece.operands[piece.output], formula.lanes) ||
      piece.operands[0].layout.extent(-2) % held_rows != 0) {
    return;
  }
  for (size_t load = 0; load < piece.output; ++load) {
    if ((formula.held >> load & 1) != 0 && piece.operands[load].layout.stride(-2) != 0) {
      return;
    }
  }
  for (Operand& operand : piece.operands) {
    piece.row_steps.push_back(operand.layout.stride(-2));
    operand.layout.shape[head.rank - 2] /= held_rows;
    operand.layout.strides[head.rank - 2] *= held_rows;
  }
}

/// The arguments of one launch, less their addresses.
class MapLaunch {
 public:
  /// False if it has no room for the piece.
  bool add(const Piece& piece, int64_t lanes) {
    const Shape& shape = piece.shape();
    const size_t operands = piece.operands.size();
    const size_t bytes =
        sizeof(PieceHead) + 8 * (operands + piece.constants.size()) +
        (shape.size() + (piece.row_steps.empty() ? 0 : 1)) * (sizeof(Divisor) + 4 * operands);
    if (blocks_.size() == max_pieces || size_ + bytes > most_piece_bytes) {
      return false;
    }
    const int64_t count = element_count(shape);
    arguments_.offsets[blocks_.size()] = static_cast<unsigned short>(size_);
    blocks_.push_back(ceil_div(count, lanes * block_threads));
    append(head_of(piece, lanes));
    for (const auto& [layout, address, offset] : piece.operands) {
      if (address >= 0) {
        addresses_.push_back({size_, address, offset * width_of(layout.type)});
      }
      append(offset);
    }
    std::ranges::for_each(piece.constants, [&](std::uint64_t bits) { append(bits); });
    for (size_t axis = shape.size(); axis-- > 0;) {
      append(Divisor(static_cast<int>(shape[axis])));
      for (const Operand& operand : piece.operands) {
        append(static_cast<int>(operand.layout.strides[axis]));
      }
    }
    if (!piece.row_steps.empty()) {
      append(Divisor(held_rows));
      std::ranges::for_each(piece.row_steps, [&](int64_t step) { append(static_cast<int>(step)); });
    }
    size_ = round_up(static_cast<int64_t>(size_), alignof(PieceHead));
    return true;
  }

  void finish(const Gpu& gpu, const std::string& source) {
    const int64_t rounds =
        blocks_.size() == 1 ? blocks_[0] : ceil_div(std::ranges::max(blocks_), most_turns);
    int64_t turns = 0;
    for (size_t piece = 0; piece < blocks_.size(); ++piece) {
      turns += ceil_div(blocks_[piece], rounds);
      arguments_.block_ends[piece] = static_cast<unsigned short>(turns);
    }
    arguments_.round_blocks = static_cast<int>(turns);
    kernel_.emplace(gpu.device, source, size_ <= few_piece_bytes ? "few_maps" : "many_maps",
                    Grid{static_cast<int>(rounds * turns), block_threads, 0});
  }

  /// `first_inputs` is how many inputs the step's first operation has.
  void run(const Launch& launch, int64_t first_inputs) const {
    MapArguments<most_piece_bytes> arguments = arguments_;
    for (const auto& [place, address, byte_offset] : addresses_) {
      const auto& [inputs, rest] = launch.addresses;
      const Address start = address < first_inputs ? inputs[address] : rest[address - first_inputs];
      const void* data = (start + byte_offset).pointer();
      std::memcpy(arguments.pieces + place, static_cast<const void*>(&data), sizeof data);
    }
    kernel_.value().launch(launch, arguments);
  }

 private:
  struct Relocation {
    size_t place;
    int64_t address;
    int64_t byte_offset;
  };

  void append(const auto& value) {
    std::memcpy(arguments_.pieces + size_, &value, sizeof value);
    size_ += sizeof value;
  }

  MapArguments<most_piece_bytes> arguments_{};
  size_t size_ = 0;
  std::vector<int64_t> blocks_;
  std::vector<Relocation> addresses_;
  std::optional<Kernel> kernel_;
};

/// `first_address` is where its operands start among the step's.
Piece piece_of(const Operation& operation, const Formula& formula, int64_t first_address) {
  Piece piece{0, formula.constants, {}, formula.loads.size()};
  const auto add = [&](size_t operand) {
    piece.operands.push_back(
        {in_words(operation.operand(operand)), first_address + static_cast<int64_t>(operand)});
  };
  std::ranges::for_each(formula.loads, add);
  add(operation.inputs.size());
  const auto* elementwise = std::get_if<Elementwise>(&operation.primitive);
  if (elementwise != nullptr && elementwise->program->reads_position()) {
    piece.operands.push_back({Layout::row_major(ElementType::int64, operation.output().shape)});
  }
  piece.merge();
  require_few_axes(piece.shape());
  tile_if_transposed(piece, formula.lanes);
  return piece;
}

/// Two maps with one kind of formula, whatever their constants, count as one.
bool is_alike(const Operation& left, const Operation& right) {
  const auto is_same_step = [](const Instruction& one, const Instruction& other) {
    return one.opcode == other.opcode && one.type == other.type && one.operands == other.operands;
  };
  return std::ranges::equal(program_of(left).instructions, program_of(right).instructions,
                            is_same_step);
}

}  // namespace

size_t count_independent_maps(const Region& region, size_t first) {
  const std::span<const PlannedOperation> rest = region.operations.subspan(first);
  const auto depends = [&](const PlannedOperation& later, const PlannedOperation& earlier) {
    const int target = later.places.back().buffer;
    const int written = earlier.places.back().buffer;
    const auto reads = [](const PlannedOperation& planned, int buffer) {
      return std::ranges::count(planned.places.begin(), planned.places.end() - 1, buffer,
                                &Place::buffer) > 0;
    };
    return reads(later, written) || reads(earlier, target) ||
           (target == written && !region.buffers[target].is_written_once);
  };
  std::vector<const Operation*> kinds;
  size_t count = 0;
  for (; count < std::min(rest.size(), most_maps) && shares_launches(region, first + count);
       ++count) {
    const PlannedOperation& next = rest[count];
    if (std::ranges::none_of(kinds, [&](auto* kind) { return is_alike(*kind, *next.operation); })) {
      kinds.push_back(next.operation.get());
    }
    if (kinds.size() > most_formulas ||
        std::ranges::any_of(rest.first(count), [&](auto& each) { return depends(next, each); })) {
      break;
    }
  }
  return count;
}

std::string maps_source(std::span<const Formula> formulas) {
  std::string source;
  std::string cases;
  for (size_t index = 0; index < formulas.size(); ++index) {
    source += formulas[index].source(fmt::format("Formula{}", index));
    const std::string label =
        index + 1 < formulas.size() ? fmt::format("case {}", index) : "default";
    cases += fmt::format("    {}: return run_piece<Formula{}>(head, block);\n", label, index);
  }
  return fmt::format(R"({}#include "cuda/elementwise/maps.cuh"
namespace tenon::cuda {{
__device__ __forceinline__ void run_formula(const PieceHead& head, int block) {{
  switch (head.formula) {{
{}  }}
}}
}}
)",
                     source, cases);
}

Step prepare_maps(const Gpu& gpu, std::span<const Operation* const> operations) {
  std::vector<Formula> formulas;
  std::vector<Piece> pieces;
  int64_t address = 0;
  int64_t elements = 0;
  for (const Operation* operation : operations) {
    const Program program = program_of(*operation);
    Formula formula(program);
    Piece piece = piece_of(*operation, formula, address);
    formula.held = held_loads_of(piece, program);
    piece.formula =
        std::ranges::find_if(formulas,
                             [&](const Formula& known) {
                               return known.text == formula.text && known.held == formula.held;
                             }) -
        formulas.begin();
    elements += operation->output().size();
    if (piece.formula == formulas.size()) {
      formulas.push_back(std::move(formula));
    }
    add_in_parts(std::move(piece), pieces);
    address += std::ssize(operation->inputs) + 1;
  }
  std::vector<MapLaunch> launches(1);
  for (Piece& piece : pieces) {
    const int64_t lanes = formulas[piece.formula].lanes;
    if (formulas[piece.formula].held != 0 &&
        elements >= busy_elements * gpu.device.multiprocessors()) {
      take_rows(piece, formulas[piece.formula]);
    }
    if (!launches.back().add(piece, lanes)) {
      launches.emplace_back().add(piece, lanes);
    }
  }
  const std::string source = maps_source(formulas);
  for (MapLaunch& each : launches) {
    each.finish(gpu, source);
  }
  const auto run = [launches = std::move(launches),
                    first_inputs = std::ssize(operations[0]->inputs)](const Launch& launch) {
    for (const MapLaunch& each : launches) {
      each.run(launch, first_inputs);
    }
  };
  return {.run = run, .operation_count = operations.size()};
}

}  // namespace tenon::cuda
