#pragma once

// A model repeats its layers, so most nodes lower just as an earlier one did. While a plan is made,
// such a node takes over the earlier one's operations, on buffers of its own.

#include <deque>
#include <map>

#include "runtime/memory/weights.h"
#include "runtime/plan/plan.h"

namespace tenon {

/// Sets the `kind` of a stage's members.
void sort_into_kinds(Stage& stage, const Weights& weights);

/// All that planning knows of a value, but which buffer it is in.
struct Form {
  Fact fact;
  /// Absent for a value that planning has computed. Its `buffer` is not set.
  std::optional<View> view{};
};

struct PlannedValue {
  /// Null for an input that is left out, and for a weight.
  const Form* form = nullptr;
  /// -1 until a step needs the value in memory.
  int buffer = -1;
};

/// What a node does. Its buffers are numbered: its inputs' first, and then its new ones, and then
/// the borrowed ones.
struct Lowered {
  /// A working copy that an earlier node made of an input, as of a mask. It serves only a node
  /// whose input is in the same buffer.
  struct Borrowed {
    int buffer;
    int input;
    int source;
  };

  std::vector<PlannedOperation> operations;
  std::vector<PlannedValue> outputs;
  std::vector<int64_t> new_buffer_bytes{};
  std::vector<Borrowed> borrowed{};

  bool serves(std::span<const PlannedValue> inputs) const {
    return std::ranges::all_of(
        borrowed, [&](const Borrowed& copy) { return inputs[copy.input].buffer == copy.source; });
  }
};

class LoweringCache {
 public:
  /// The one copy of this form, which lives as long as the cache.
  const Form* intern(Form form);

  /// The place for what a node of this kind does with these inputs. It is empty at first.
  std::optional<Lowered>& entry(int kind, std::span<const PlannedValue> inputs);

  /// What a node did, in numbers of its own; nothing if another could not do the same. Its new
  /// buffers are those from `first_new` on.
  std::optional<Lowered> generalize(std::span<const PlannedValue> inputs, int first_new,
                                    std::span<const int64_t> buffer_bytes, Lowered done) const;

  /// For every copy that a node makes.
  void note_copy(int source, int target) { sources_[target] = source; }

 private:
  std::deque<Form> forms_;
  std::unordered_multimap<std::uint64_t, const Form*> forms_by_hash_;
  std::map<std::vector<std::intptr_t>, std::optional<Lowered>> entries_;
  std::vector<std::intptr_t> key_;
  std::unordered_map<int, int> sources_;
};

}  // namespace tenon
