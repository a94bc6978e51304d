// Chooses the chains that pay, and runs them. What passes between their links stays in one core's
// L2 cache, and the threads are forked once. Each element is computed as its own step would, so the
// choice may depend on the number of threads.

#include "cpu/device/depth_first.h"

#include <cstring>
#include <list>
#include <numeric>

#include "cpu/device/chain.h"
#include "primitives/cost.h"

namespace tenon::cpu {
namespace {

/// A strip of all the line buffers. It leaves a part of the smallest L2 cache to the weights.
constexpr int64_t strip_bytes = 320 * 1024;
constexpr int64_t most_line_bytes = thread_scratch_floats * sizeof(float);
/// A smaller tensor costs less to pass on than a chain does to find.
constexpr int64_t least_bytes = 32 * 1024;
/// One thread passes a tensor of up to this size through the L3 cache as fast as a chain would.
constexpr int64_t most_cached_bytes = 4 * 1024 * 1024;
/// It bounds the time that planning takes.
constexpr int64_t most_strips = 4096;
constexpr size_t max_operands = 16;

// Rough costs, in cycles.
constexpr double fork_cost = 2500;
constexpr double call_cost = 500;
/// For a byte that is written and read again through memory, or by another core.
constexpr double passing_cost = 0.12;
constexpr double weight_cost = 0.05;
constexpr double sliding_cost = 0.04;

int64_t bytes_of(const Layout& layout) {
  return layout.size() * width_of(layout.type);
}

int64_t weight_bytes_of(const Operation& operation) {
  const bool has_weights = operation.inputs.size() > 1 && operation.inputs[1].packing != 0;
  return has_weights ? bytes_of(operation.inputs[1]) : 0;
}

/// Each strip reads all the weights, so no estimate is needed where they far outweigh the data.
bool may_pay(const Operation& operation) {
  const int64_t weights = weight_bytes_of(operation);
  return weights == 0 || weights / 2 < bytes_of(operation.inputs[0]) + bytes_of(operation.output());
}

void cut_into_strips(Chain& chain, int threads) {
  chain.bands =
      std::min<int64_t>(threads / std::gcd<int64_t>(threads, chain.images), chain.height());
  chain.strip_height =
      std::max<int64_t>(strip_bytes / ceil_div(chain.kept_bytes, chain.images * chain.height()), 1);
}

/// The cycles that the chain saves. It is not positive for one that should not run.
double saving_of(const Chain& chain, const Machine& machine) {
  if (chain.height() / chain.strip_height > most_strips) {
    return 0;
  }
  const auto threads = static_cast<double>(machine.threads);
  const double forks = machine.threads > 1 ? fork_cost : 0;
  std::array<double, Chain::max_links> row_costs{};
  std::array<double, Chain::max_links> weight_bytes{};
  double apart = 0;
  for (size_t link = 0; link < chain.links.size(); ++link) {
    const RowCut& cut = chain.links[link].cut;
    const Operation& operation = cut.operation();
    const double cycles =
        static_cast<double>(flops_of(operation)) / static_cast<double>(4 * machine.kernels.lanes) +
        static_cast<double>(bytes_of(operation.output())) / 16;
    row_costs[link] = cycles / static_cast<double>(chain.images * cut.height());
    weight_bytes[link] = static_cast<double>(weight_bytes_of(operation));
    apart += (cycles + weight_bytes[link] * weight_cost) / threads + forks + call_cost;
  }
  const auto lines = std::ssize(chain.row_bytes);
  if (machine.threads == 1 && chain.kept_bytes / lines < most_cached_bytes) {
    return 0;
  }
  apart += static_cast<double>(chain.kept_bytes) * passing_cost / threads;

  double slowest = 0;
  std::array<int64_t, Chain::max_links> line_bytes{};
  for (int64_t band = 0; band < chain.bands; ++band) {
    double cycles = 0;
    const auto slide = [&](size_t line, int64_t, int64_t kept, int64_t rows) {
      cycles += static_cast<double>(kept * chain.row_bytes[line]) * sliding_cost;
      line_bytes[line] = std::max(line_bytes[line], rows * chain.row_bytes[line] + 64);
    };
    const auto compute = [&](size_t link, RowRange rows, std::span<const int64_t>) {
      cycles += call_cost + weight_bytes[link] * weight_cost +
                static_cast<double>(rows.count()) * row_costs[link];
    };
    chain.walk(band, {slide, compute});
    slowest = std::max(slowest, cycles);
  }
  const auto rounds = static_cast<double>(ceil_div(chain.images * chain.bands, machine.threads));
  return std::reduce(line_bytes.begin(), line_bytes.end()) > most_line_bytes
             ? 0
             : apart - rounds * slowest - forks;
}

class ChainStep {
 public:
  ChainStep(const Machine& machine, Device& alone, Chain chain)
      : chain_(std::move(chain)),
        threads_(
            static_cast<int>(std::min<int64_t>(machine.threads, chain_.images * chain_.bands))),
        strips_(chain_.links.size()) {
    std::vector<int64_t> line_rows(chain_.row_bytes.size());
    int64_t scratch_bytes = 0;
    const auto slide = [&](size_t line, int64_t, int64_t, int64_t rows) {
      line_rows[line] = std::max(line_rows[line], rows);
    };
    const auto prepare = [&](size_t link, RowRange rows, std::span<const int64_t>) {
      const RowCut& cut = chain_.links[link].cut;
      if (const RowCut::Form form = cut.form_of(rows);
          std::ranges::count(strips_[link], form, &Strip::form) == 0) {
        Strip& strip = strips_[link].emplace_back(Strip{form, cut.strip(form)});
        strip.step = alone.prepare(strip.operation);
        scratch_bytes = std::max(scratch_bytes, strip.step.scratch_bytes);
      }
    };
    for (int64_t band = 0; band < chain_.bands; ++band) {
      chain_.walk(band, {slide, prepare});
    }
    for (size_t line = 0; line < line_rows.size(); ++line) {
      lines_.push_back(take_bytes(line_rows[line] * chain_.row_bytes[line]));
    }
    link_scratch_ = take_bytes(scratch_bytes);
    size_t operands = 0;
    for (const Chain::Link& link : chain_.links) {
      first_operands_.push_back(std::exchange(operands, operands + link.lines.size()));
    }
  }

  int64_t scratch_bytes() const { return scratch_.bytes(); }

  void run(const Launch& launch) const {
    parallel_for(threads_, chain_.images * chain_.bands, [&](int64_t task, int slot) {
      const auto slide = [&](size_t line, int64_t from, int64_t kept, int64_t) {
        if (kept > 0 && from > 0) {
          auto* start = lines_[line].in<std::byte>(launch, slot);
          std::memmove(start, start + from * chain_.row_bytes[line], kept * chain_.row_bytes[line]);
        }
      };
      const auto compute = [&](size_t link, RowRange rows, std::span<const int64_t> tops) {
        Interruption::check();
        run_strip(launch, slot, task / chain_.bands, link, rows, tops);
      };
      chain_.walk(task % chain_.bands, {slide, compute});
    });
  }

 private:
  struct Strip {
    RowCut::Form form;
    /// The step points to it.
    Operation operation;
    Step step{};
  };

  ScratchLayout::Piece take_bytes(int64_t bytes) {
    return scratch_.take_own(ceil_div(bytes, sizeof(float)), threads_);
  }

  void run_strip(const Launch& launch, int slot, int64_t image, size_t number, RowRange rows,
                 std::span<const int64_t> tops) const {
    const Chain::Link& link = chain_.links[number];
    std::array<Address, max_operands> addresses;
    for (size_t index = 0; index < link.lines.size(); ++index) {
      const RowCut::Operand& operand = link.cut.operands()[index];
      const int64_t first = link.cut.rows_of(index, rows).begin;
      const int line = link.lines[index];
      addresses[index] =
          line == Chain::elsewhere
              ? launch.addresses.inputs[first_operands_[number] + index] +
                    (image * operand.image_bytes + first * operand.row_bytes)
              : Address{lines_[line].in(launch, slot),
                        link.offsets[index] + (first - tops[line]) * operand.row_bytes};
    }
    const auto strip = std::ranges::find(strips_[number], link.cut.form_of(rows), &Strip::form);
    strip->step.run({{addresses.data(), &addresses[link.lines.size() - 1]},
                     {link_scratch_.in(launch, slot)},
                     launch.queue,
                     launch.origin});
  }

  Chain chain_;
  int threads_;
  std::vector<std::list<Strip>> strips_;
  ScratchLayout scratch_;
  std::vector<ScratchLayout::Piece> lines_;
  ScratchLayout::Piece link_scratch_;
  /// Where each link's addresses start among those of the step.
  std::vector<size_t> first_operands_;
};

std::optional<Chain> best_chain(const Machine& machine, const Region& region) {
  std::optional<Chain> best;
  double most_saved = 0;
  for (size_t count = 1; count <= std::min(region.operations.size(), Chain::max_links); ++count) {
    const PlannedOperation& last = region.operations[count - 1];
    if (last.places.size() > max_operands || !may_pay(*last.operation) ||
        !RowCut::is_possible(*last.operation)) {
      break;
    }
    std::optional<Chain> chain =
        count > 1 ? Chain::of(region.operations.first(count), region.buffers) : std::nullopt;
    if (!chain) {
      continue;
    }
    cut_into_strips(*chain, machine.threads);
    if (const double saved = saving_of(*chain, machine); saved > most_saved) {
      most_saved = saved;
      best = std::move(chain);
    }
  }
  return best;
}

}  // namespace

size_t add_depth_first_step(const Machine& machine, Device& alone, const Region& region,
                            Schedule& schedule) {
  // Whether AMX splits a GEMM depends on its rows, and changes the last bits.
  if (bytes_of(region.operations[0].operation->output()) < least_bytes ||
      machine.kernels.multiply_split != nullptr) {
    return 0;
  }
  const std::optional<Chain> chain = best_chain(machine, region);
  if (!chain) {
    return 0;
  }
  Schedule::Key key;
  std::uint32_t kept_outputs = 0;
  for (size_t number = 0; number < chain->links.size(); ++number) {
    const Chain::Link& link = chain->links[number];
    key.push_back(reinterpret_cast<std::uintptr_t>(&link.cut.operation()));
    key.insert(key.end(), link.lines.begin(), link.lines.end());
    key.insert(key.end(), link.offsets.begin(), link.offsets.end());
    kept_outputs |= link.lines.back() == Chain::elsewhere ? 0U : 1U << number;
  }
  schedule.add(std::move(key), [&] {
    const auto step = std::make_shared<const ChainStep>(machine, alone, *chain);
    return std::optional(Step{.run = [step](const Launch& launch) { step->run(launch); },
                              .scratch_bytes = step->scratch_bytes(),
                              .operation_count = chain->links.size(),
                              .kept_outputs = kept_outputs});
  });
  return chain->links.size();
}

}  // namespace tenon::cpu
