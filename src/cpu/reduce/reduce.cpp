// Reduce, as a tree. A pass leaves a total for each part of the reduced axis, and the next goes on
// from those. Where the parts lie depends on neither the threads nor the other slabs. Vectors run
// along whatever is long: a row, the columns, several narrow rows as one, or many small slabs,
// which are transposed for that.
//
// An element-wise program whose result only the reduction reads is computed a piece at a time, in
// the L1 cache.

#include <cstring>

#include "cpu/device/steps.h"
#include "cpu/elementwise/tiled_program.h"
#include "cpu/reduce/combiner.h"

namespace tenon::cpu {
namespace {

constexpr int64_t piece_bytes = 16 * 1024;
constexpr int64_t strip_bytes = 2048;
constexpr int64_t vector_bytes = 64;
/// The rows that one total takes in turn. Its error grows with this.
constexpr int64_t fan_in = 64;

/// A thread's memory, and its way to a pass's input.
struct Worker {
  const std::byte* input;
  /// In place of `input`.
  const TiledProgram::Compute* compute;
  std::byte* piece;
  std::byte* turned;
  std::byte* totals;
  std::byte* spare;
};

class Pass {
 public:
  /// The results are of `type`, and each stands for `all` elements.
  Pass(const Kernels& kernels, const Combiner& combiner, const Shape& shape, ElementType type,
       int64_t all)
      : kernels_(kernels),
        combiner_(combiner),
        outer_(shape[0]),
        length_(shape[1]),
        inner_(shape[2]),
        type_(type),
        all_(all),
        width_(combiner.width()),
        piece_(piece_bytes / width_),
        strip_(strip_bytes / combiner.total_width()) {
    const int64_t slab = length_ * inner_;
    if (inner_ * width_ < vector_bytes &&
        slab <= (inner_ > 1 ? 256 : std::max<int64_t>(3 * vector_bytes / width_, 32))) {
      way_ = &Pass::reduce_turned;
      const int64_t lanes = vector_bytes / width_;
      slabs_together_ =
          std::max<int64_t>(std::min(piece_ / slab, strip_ / inner_) / lanes, 1) * lanes;
      strip_ = slabs_together_ * inner_;
    } else if (inner_ == 1) {
      way_ = &Pass::reduce_rows;
      part_length_ = std::min(length_, piece_);
      slabs_together_ = std::min(piece_ / part_length_, strip_);
    } else {
      way_ = &Pass::reduce_columns;
      rows_together_ = std::clamp<int64_t>(strip_ / 2 / inner_, 1, ceil_div(length_, 4));
      part_length_ = fan_in * rows_together_;
    }
  }

  int64_t parts() const { return ceil_div(length_, part_length_); }
  /// Of the totals that it leaves, unless it has one part and so leaves the results.
  Shape totals_shape() const { return {outer_, parts(), inner_}; }
  int64_t strip_size() const { return strip_ * combiner_.total_width(); }
  int64_t tasks() const { return ceil_div(outer_, slabs_together_) * parts() * strips(); }
  int64_t task_elements() const {
    return std::min(slabs_together_, outer_) * std::min(part_length_, length_) *
           std::min(inner_, strip_);
  }

  void run(const Worker& worker, int64_t begin, int64_t end, std::byte* output) const {
    const int64_t all_parts = parts();
    const int64_t all_strips = strips();
    int64_t strip = begin % all_strips;
    int64_t part = begin / all_strips % all_parts;
    int64_t slab = begin / all_strips / all_parts * slabs_together_;
    for (; begin < end; ++begin) {
      const Task task{(slab * length_ + part * part_length_) * inner_ + strip * strip_,
                      std::min(slabs_together_, outer_ - slab),
                      std::min(part_length_, length_ - part * part_length_),
                      std::min(strip_, inner_ - strip * strip_)};
      std::byte* totals = (this->*way_)(worker, task);
      const int64_t place = (slab * all_parts + part) * inner_ + strip * strip_;
      if (const int64_t count = task.slabs * task.columns; all_parts == 1) {
        combiner_.finish(totals, count, all_, type_, output + place * width_of(type_),
                         totals == worker.spare ? worker.totals : worker.spare);
      } else {
        std::memcpy(output + place * combiner_.total_width(), totals,
                    count * combiner_.total_width());
      }
      strip = strip + 1 == all_strips ? 0 : strip + 1;
      part = strip > 0 ? part : part + 1 == all_parts ? 0 : part + 1;
      slab += strip == 0 && part == 0 ? slabs_together_ : 0;
    }
  }

 private:
  struct Task {
    int64_t first;
    int64_t slabs;
    int64_t rows;
    int64_t columns;
  };

  int64_t strips() const { return ceil_div(inner_, strip_); }

  /// At most a piece.
  Block<const std::byte> read(const Worker& worker, int64_t first, int64_t stride, int64_t rows,
                              int64_t columns) const {
    if (worker.compute == nullptr) {
      return {worker.input + first * width_, stride * width_};
    }
    const bool is_whole = stride == columns;
    for (int64_t row = 0; row < (is_whole ? 1 : rows); ++row) {
      (*worker.compute)(first + row * stride, is_whole ? rows * columns : columns,
                        worker.piece + row * columns * width_);
    }
    return {worker.piece, columns * width_};
  }

  // Each of these returns where its totals are.

  std::byte* reduce_rows(const Worker& worker, const Task& task) const {
    combiner_.fold(read(worker, task.first, task.rows, task.slabs, task.rows).data, task.slabs,
                   task.rows, worker.totals);
    return worker.totals;
  }

  std::byte* reduce_turned(const Worker& worker, const Task& task) const {
    const int64_t slab = length_ * inner_;
    const int64_t columns = inner_ * task.slabs;
    kernels_.transpose_elements(width_,
                                {read(worker, task.first, slab, task.slabs, slab).data, slab},
                                {worker.turned, task.slabs}, task.slabs, slab);
    combiner_.add_rows({worker.turned, columns * width_}, length_, columns, true, worker.totals,
                       worker.spare);
    if (inner_ == 1) {
      return worker.totals;
    }
    kernels_.transpose_elements(combiner_.total_width(), {worker.totals, task.slabs},
                                {worker.spare, inner_}, inner_, task.slabs);
    return worker.spare;
  }

  std::byte* reduce_columns(const Worker& worker, const Task& task) const {
    const int64_t together = std::min(rows_together_, task.rows);
    const int64_t stride = together * inner_;
    const int64_t columns = together * task.columns;
    const int64_t lines = task.rows / together;
    const auto add = [&](int64_t line, int64_t count, int64_t length) {
      combiner_.add_rows(read(worker, task.first + line * stride, stride, count, length), count,
                         length, line == 0, worker.totals, worker.spare);
    };
    for (int64_t line = 0, most = piece_ / columns; line < lines; line += most) {
      add(line, std::min(most, lines - line), columns);
    }
    if (const int64_t rest = task.rows - lines * together; rest > 0) {
      add(lines, 1, rest * task.columns);
    }
    combiner_.fold_totals(worker.totals, together, task.columns);
    return worker.totals;
  }

  const Kernels& kernels_;
  Combiner combiner_;
  int64_t outer_;
  int64_t length_;
  int64_t inner_;
  ElementType type_;
  int64_t all_;
  int64_t width_;
  int64_t piece_;
  /// The most totals that a task has.
  int64_t strip_;
  int64_t part_length_ = length_;
  int64_t slabs_together_ = 1;
  int64_t rows_together_ = 1;
  std::byte* (Pass::*way_)(const Worker&, const Task&) const;
};

class ReduceStep {
 public:
  /// With a `program`, its operation's addresses come first.
  ReduceStep(const Machine& machine, Combiner combiner, const Layout& input,
             std::optional<TiledProgram> program)
      : machine_(machine), program_(std::move(program)) {
    int64_t strip_size = 0;
    for (Shape shape = input.shape;; combiner = combiner.of_totals()) {
      const Pass& pass =
          passes_.emplace_back(machine.kernels, combiner, shape, input.type, input.shape[1]);
      strip_size = std::max(strip_size, pass.strip_size());
      if (pass.parts() == 1) {
        break;
      }
      shape = pass.totals_shape();
      totals_.push_back(scratch_.take(floats_in(element_count(shape) * combiner.total_width())));
    }
    int threads = 1;
    for (size_t index = 0; index < passes_.size(); ++index) {
      const double all = static_cast<double>(passes_[index].tasks()) * cycles(index);
      threads = std::max(threads, machine.threads_for(all));
    }
    own_ = {scratch_.take_own(floats_in(program_ ? piece_bytes : 0), threads),
            scratch_.take_own(floats_in(piece_bytes), threads),
            scratch_.take_own(floats_in(strip_size), threads),
            scratch_.take_own(floats_in(strip_size), threads),
            scratch_.take_own(floats_in(program_ ? program_->scratch_bytes() : 0), threads)};
  }

  int64_t scratch_bytes() const { return scratch_.bytes(); }

  void operator()(const Launch& launch) const {
    const std::byte* input = program_ ? nullptr : launch.addresses.input<std::byte>(0);
    for (size_t index = 0; index < passes_.size(); ++index) {
      std::byte* output = index < totals_.size()
                              ? totals_[index].in<std::byte>(launch)
                              : launch.addresses.output<std::byte>(program_ ? 2 : 0);
      const auto work = [&](int64_t begin, int64_t end, int slot) {
        const auto own = [&](size_t piece) { return own_[piece].in<std::byte>(launch, slot); };
        const auto run = [&](const TiledProgram::Compute* compute) {
          passes_[index].run({input, compute, own(0), own(1), own(2), own(3)}, begin, end, output);
        };
        if (index == 0 && program_) {
          program_->use(launch.addresses, own(4),
                        [&](TiledProgram::Compute compute) { run(&compute); });
        } else {
          run(nullptr);
        }
      };
      machine_.for_ranges(passes_[index].tasks(), cycles(index), work);
      input = output;
    }
  }

 private:
  static int64_t floats_in(int64_t bytes) { return ceil_div(bytes, sizeof(float)); }

  /// For a task of one pass.
  double cycles(size_t index) const {
    const double each = 0.3 + (index == 0 && program_ ? program_->cycles_per_element() : 0);
    return 100 + each * static_cast<double>(passes_[index].task_elements());
  }

  const Machine& machine_;
  std::optional<TiledProgram> program_;
  std::vector<Pass> passes_;
  ScratchLayout scratch_;
  /// What each pass but the last leaves.
  std::vector<ScratchLayout::Piece> totals_;
  /// Those of a Worker, and then the program's.
  std::array<ScratchLayout::Piece, 5> own_;
};

std::optional<Step> prepare_tree(const Machine& machine, const Operation& operation,
                                 const Operation* map) {
  const Layout& input = operation.inputs[0];
  const Combiner combiner(machine.kernels, std::get<Reduce>(operation.primitive).kind, input.type);
  if (!combiner.is_possible() || input.shape[1] == 0) {
    return std::nullopt;
  }
  const ReduceStep step(
      machine, combiner, input,
      map == nullptr ? std::nullopt : std::optional(TiledProgram(machine.kernels, *map)));
  return Step{.run = step,
              .scratch_bytes = step.scratch_bytes(),
              .operation_count = map == nullptr ? 1U : 2U,
              .kept_outputs = map == nullptr ? 0U : 1U};
}

}  // namespace

size_t add_mapped_reduce_step(const Machine& machine, const Region& region, Schedule& schedule) {
  if (region.operations.size() < 2) {
    return 0;
  }
  const Operation& map = *region.operations[0].operation;
  const Operation& reduce = *region.operations[1].operation;
  const Place between = region.operations[0].places.back();
  if (!std::holds_alternative<Reduce>(reduce.primitive) || !TiledProgram::can_run(map) ||
      region.operations[1].places[0] != between || !region.buffers[between.buffer].is_temporary ||
      region.buffers[between.buffer].uses != 2 || reduce.inputs[0].type != map.output().type ||
      reduce.inputs[0].size() != map.output().size() || !map.output().is_row_major()) {
    return 0;
  }
  const bool is_added = schedule.add(
      {reinterpret_cast<std::uintptr_t>(&map), reinterpret_cast<std::uintptr_t>(&reduce)},
      [&] { return prepare_tree(machine, reduce, &map); });
  return is_added ? 2 : 0;
}

Step prepare(const Machine& machine, const Reduce& /*reduce*/, const Operation& operation) {
  std::optional<Step> step = prepare_tree(machine, operation, nullptr);
  return step ? std::move(*step) : reference_step(operation);
}

}  // namespace tenon::cpu
