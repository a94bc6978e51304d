#pragma once

#include <list>

#include "runtime/plan/plan.h"

namespace tenon {

/// The recordings of the plans that one workspace has run more than once.
///
/// A recording holds its addresses, and callers move their inputs and outputs. So the steps that
/// touch memory which has moved of late run plainly, and the stretches between them are recorded.
class Replays {
 public:
  /// Runs the steps from `first` up to `end`.
  using StepRunner = FunctionRef<void(size_t first, size_t end)>;

  /// Runs the steps of one of a plan's segments, on memory at `bases`.
  void run(const std::shared_ptr<const Plan>& plan, const Plan::Segment& segment,
           std::span<const Address> bases, Queue& queue, StepRunner run_steps);

 private:
  struct Stretch {
    size_t first;
    size_t end;
    Recording recording;
  };
  struct Entry {
    std::weak_ptr<const Plan> plan;
    const Plan::Segment* segment;
    std::vector<Address> bases;
    /// For each base, how many more runs it must stay put for before recordings rely on it.
    std::vector<int> probation;
    std::vector<Stretch> stretches{};
    bool is_recorded = false;
  };

  void add_entry(const std::shared_ptr<const Plan>& plan, const Plan::Segment& segment,
                 std::span<const Address> bases);
  void drop_old_entries();
  static void note_moves(Entry& entry, std::span<const Address> bases);
  static void record(Entry& entry, const Plan& plan, Queue& queue, StepRunner run_steps);

  std::list<Entry> entries_;  // The most recent first.
};

}  // namespace tenon
