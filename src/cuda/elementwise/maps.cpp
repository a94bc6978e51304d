#include "cuda/elementwise/maps.h"

#include <cstring>

#include "base/error.h"
#include "cuda/device/steps.h"
#include "cuda/elementwise/piece.h"

namespace tenon::cuda {
namespace {

constexpr size_t most_maps = 128;
/// Each makes the module slower to compile, and all get the registers of the largest.
constexpr size_t most_formulas = 4;
/// Of the largest piece, in one round.
constexpr int64_t most_turns = 16;
/// With fewer on a multiprocessor, all the threads run at once, and latency counts.
constexpr int64_t busy_elements = 8192;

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
      for (const PieceOperand& operand : piece.operands) {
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
