#include "runtime/execute/replays.h"

namespace tenon {
namespace {

/// Fewer steps start no sooner from a recording.
constexpr size_t least_recorded_steps = 4;
constexpr int probation_runs = 16;

}  // namespace

void Replays::run(const std::shared_ptr<const Plan>& plan, const Plan::Segment& segment,
                  std::span<const Address> bases, Queue& queue, StepRunner run_steps) {
  if (segment.end_step - segment.first_step < least_recorded_steps || !queue.can_replay()) {
    run_steps(segment.first_step, segment.end_step);
    return;
  }
  const auto found = std::ranges::find_if(entries_, [&](const Entry& entry) {
    return entry.segment == &segment && !entry.plan.owner_before(plan) &&
           !plan.owner_before(entry.plan);
  });
  if (found == entries_.end()) {
    run_steps(segment.first_step, segment.end_step);
    add_entry(plan, segment, bases);
    return;
  }
  entries_.splice(entries_.begin(), entries_, found);
  Entry& entry = entries_.front();
  note_moves(entry, bases);
  size_t next = segment.first_step;
  for (const auto& [first, end, recording] : entry.stretches) {
    run_steps(next, first);
    recording();
    next = end;
  }
  run_steps(next, segment.end_step);
  // Now, while the device is busy.
  if (!entry.is_recorded) {
    record(entry, *plan, queue, run_steps);
    drop_old_entries();
  }
}

/// Freeing a recording takes long, and a first run is slow enough. So it drops no entry that has
/// one.
void Replays::add_entry(const std::shared_ptr<const Plan>& plan, const Plan::Segment& segment,
                        std::span<const Address> bases) {
  std::erase_if(entries_,
                [](const Entry& entry) { return entry.stretches.empty() && entry.plan.expired(); });
  entries_.push_front(
      {plan, &segment, {bases.begin(), bases.end()}, std::vector<int>(bases.size())});
}

/// The cache of plans is bounded, and so this is.
void Replays::drop_old_entries() {
  std::erase_if(entries_, [](const Entry& entry) { return entry.plan.expired(); });
}

void Replays::note_moves(Entry& entry, std::span<const Address> bases) {
  for (size_t base = 0; base < bases.size(); ++base) {
    int& probation = entry.probation[base];
    if (entry.bases[base] == bases[base]) {
      entry.is_recorded = entry.is_recorded && probation != 1;
      probation = std::max(probation - 1, 0);
      continue;
    }
    if (probation == 0) {
      entry.stretches.clear();
      entry.is_recorded = false;
    }
    entry.bases[base] = bases[base];
    // The arena moves only when it grows, and then stays.
    probation = base == 0 ? 0 : probation_runs;
  }
}

void Replays::record(Entry& entry, const Plan& plan, Queue& queue, StepRunner run_steps) {
  const auto has_moved = [&](const Plan::Operand& operand) {
    return operand.base >= 0 && entry.probation[operand.base] > 0;
  };
  const auto can_record = [&](const Plan::PlannedStep& planned) {
    const auto operands =
        std::span(plan.operands).subspan(planned.first_input, planned.operand_count);
    const bool scratch_has_moved =
        planned.step->scratch_bytes > 0 && entry.probation[plan.temporary_base] > 0;
    return !planned.step->waits && !scratch_has_moved && std::ranges::none_of(operands, has_moved);
  };
  entry.stretches.clear();
  entry.is_recorded = true;
  for (size_t first = entry.segment->first_step, end = 0; first < entry.segment->end_step;
       first = end + 1) {
    end = first;
    while (end < entry.segment->end_step && can_record(plan.steps[end])) {
      ++end;
    }
    if (end - first < least_recorded_steps) {
      continue;
    }
    if (Recording recording = queue.record([&] { run_steps(first, end); })) {
      entry.stretches.push_back({first, end, std::move(recording)});
    }
  }
}

}  // namespace tenon
