#include "runtime/fuse/fusion.h"

#include <unordered_map>

#include "runtime/fuse/epilogue.h"

namespace tenon {
namespace {

constexpr size_t most_inputs = 8;
constexpr size_t most_pieces = 64;
/// A copy, or a program as short as this with one input, is repeated for several readers.
constexpr size_t most_repeated_instructions = 8;
constexpr int64_t most_repeats = 4;

/// Of an element-wise step or an epilogue; null if there is none.
const Program* program_in(const Primitive& primitive) {
  if (const auto* elementwise = std::get_if<Elementwise>(&primitive)) {
    return elementwise->program.get();
  }
  const Epilogue* epilogue = epilogue_in(primitive);
  return epilogue == nullptr ? nullptr : epilogue->program.get();
}

bool have_same_program(const Primitive& left, const Primitive& right) {
  const Program* one = program_in(left);
  const Program* other = program_in(right);
  return one == other || (one != nullptr && other != nullptr && *one == *other);
}

/// Whether the plan may do without it.
bool is_candidate(const Region::Buffer& buffer, const Device& device) {
  const Capabilities& capabilities = device.capabilities();
  return buffer.is_temporary &&
         (capabilities.fuses_regions || buffer.bytes >= capabilities.least_fused_bytes);
}

class Fusion {
 public:
  Fusion(Plan& plan, std::span<const Region::Buffer> buffers, const Device& device)
      : plan_(plan), buffers_(buffers), device_(device), uses_(buffers.size()) {
    for (size_t segment = 0; segment < plan.segments.size(); ++segment) {
      while (slots_.size() < plan.segments[segment].end_operation) {
        slots_.push_back({{std::move(plan.operations[slots_.size()])}, segment});
        note_uses(slots_.size() - 1);
      }
    }
  }

  void run() {
    for (size_t slot = 0; slot < slots_.size(); ++slot) {
      const std::vector<PlannedOperation>& pieces = slots_[slot].pieces;
      if (!pieces.empty() && is_map(*pieces[0].operation)) {
        inline_into_readers(pieces[0].places.back().buffer, slot);
      }
    }
    for (size_t slot = 0; slot < slots_.size(); ++slot) {
      take_epilogue(slot);
    }
    for (size_t slot = 0; slot < slots_.size(); ++slot) {
      for (size_t piece = slots_[slot].pieces.size(); piece-- > 0;) {
        remove_if_copy(slot, piece);
      }
    }
    plan_.operations.clear();
    for (Slot& slot : slots_) {
      std::ranges::move(slot.pieces, std::back_inserter(plan_.operations));
      for (Plan::Segment& segment : std::span(plan_.segments).subspan(slot.segment)) {
        segment.end_operation = plan_.operations.size();
      }
    }
  }

 private:
  /// What one of the traced operations has become. Its pieces write one buffer.
  struct Slot {
    std::vector<PlannedOperation> pieces;
    size_t segment;
  };
  /// Of a buffer.
  struct Uses {
    /// In order. Some may no longer use it.
    std::vector<size_t> slots;
    /// No slot from this one on writes it.
    size_t end_of_writes = 0;
  };
  using Changes = std::vector<std::pair<size_t, std::vector<PlannedOperation>>>;

  void note_uses(size_t slot) {
    for (const PlannedOperation& planned : slots_[slot].pieces) {
      for (size_t operand = 0; operand < planned.places.size(); ++operand) {
        if (planned.places[operand].buffer < 0) {
          continue;
        }
        Uses& uses = uses_[planned.places[operand].buffer];
        const auto next = std::ranges::lower_bound(uses.slots, slot);
        if (next == uses.slots.end() || *next != slot) {
          uses.slots.insert(next, slot);
        }
        if (writes_operand(*planned.operation, operand)) {
          uses.end_of_writes = std::max(uses.end_of_writes, slot + 1);
        }
      }
    }
  }

  static size_t operand_in(const PlannedOperation& planned, int buffer) {
    return std::ranges::find(planned.places, buffer, &Place::buffer) - planned.places.begin();
  }

  /// The slots that use a temporary; none if it is no candidate, or leaves its segment.
  std::vector<size_t> users_of(int buffer) const {
    if (!is_candidate(buffers_[buffer], device_)) {
      return {};
    }
    std::vector<size_t> users = uses_[buffer].slots;
    std::erase_if(users, [&](size_t slot) {
      return std::ranges::all_of(slots_[slot].pieces, [&](const PlannedOperation& planned) {
        return operand_in(planned, buffer) == planned.places.size();
      });
    });
    const bool is_local =
        !users.empty() && slots_[users.front()].segment == slots_[users.back()].segment;
    return is_local ? users : std::vector<size_t>();
  }

  /// It keeps its value from this slot on.
  bool is_settled(int buffer, size_t slot) const {
    return buffer < 0 || uses_[buffer].end_of_writes <= slot;
  }

  /// Equal operations share their step, so that a model's layers are still prepared once.
  PlannedOperation interned(PlannedOperation planned, const Operation* original) {
    const Operation& own = *planned.operation;
    const auto [first, end] = known_.equal_range(own.output().size());
    const Operation* kind = is_map(own) ? nullptr : original;
    for (auto entry = first; entry != end; ++entry) {
      const auto& [other_kind, other] = entry->second;
      if (kind == other_kind && own.outputs == other->outputs && own.inputs == other->inputs &&
          have_same_program(own.primitive, other->primitive)) {
        planned.operation = other;
        return planned;
      }
    }
    known_.insert({own.output().size(), {kind, planned.operation}});
    return planned;
  }

  void commit(Changes changes) {
    for (auto& [slot, pieces] : changes) {
      // An original must outlive the entries that name it.
      std::ranges::move(slots_[slot].pieces, std::back_inserter(replaced_));
      slots_[slot].pieces = std::move(pieces);
      note_uses(slot);
    }
  }

  /// False unless the slot's pieces are maps into the buffer whose inputs will not change.
  bool collect_writers(size_t slot, int buffer, std::vector<Map>& writers) const {
    for (const PlannedOperation& planned : slots_[slot].pieces) {
      std::optional<Map> map = Map::of(planned);
      const auto stays = [&](const Access& input) { return is_settled(input.buffer, slot); };
      if (!map || map->output().buffer != buffer || map->counts() ||
          !std::ranges::all_of(map->inputs(), stays)) {
        return false;
      }
      writers.push_back(std::move(*map));
    }
    return true;
  }

  /// Adds the pieces that `reader` becomes without the writers' buffer. False if it needs that.
  bool rewrite_reader(const Map& reader, std::span<const Map> writers, size_t input_limit,
                      std::vector<Map>& pieces) const {
    const Access& written = writers[0].output();
    const auto input = std::ranges::find(reader.operands, written.buffer, &Access::buffer);
    if (input == reader.operands.end()) {
      pieces.push_back(reader);
      const size_t length = reader.program ? reader.program->instructions.size() : 0;
      return pieces.size() <= most_pieces && reader.inputs().size() <= input_limit &&
             length <= device_.capabilities().max_program_length &&
             device_.takes_strides(*reader.planned_for(nullptr).operation);
    }
    if (input->layout.type != written.layout.type) {
      return false;
    }
    const std::vector<Map> parts = inline_writers(reader, input - reader.operands.begin(), writers);
    return !parts.empty() && std::ranges::all_of(parts, [&](const Map& part) {
      return rewrite_reader(part, writers, input_limit, pieces);
    });
  }

  /// How many of the writers' elements may be worked out again.
  static int64_t allowance_for(std::span<const Map> writers) {
    int64_t allowance = 0;
    for (const Map& writer : writers) {
      const bool is_cheap =
          !writer.program || (writer.program->instructions.size() <= most_repeated_instructions &&
                              writer.inputs().size() <= 1);
      allowance += writer.output().layout.size() * (is_cheap ? most_repeats : 1);
    }
    return allowance;
  }

  /// How much of a buffer is read.
  struct Reads {
    int64_t elements = 0;
    bool is_broadcast = false;

    void add(const Layout& layout) {
      const int64_t distinct = distinct_elements(layout);
      elements += distinct;
      is_broadcast = is_broadcast || distinct < layout.size();
    }
  };

  /// What the slot's pieces become without the writers' buffer; nothing if they need that.
  std::optional<std::vector<PlannedOperation>> rewrite_readers(size_t slot,
                                                               std::span<const Map> writers,
                                                               Reads& reads) {
    std::vector<Map> maps;
    for (const PlannedOperation& planned : slots_[slot].pieces) {
      const std::optional<Map> reader = Map::of(planned);
      if (!reader ||
          !rewrite_reader(*reader, writers, std::max(most_inputs, reader->inputs().size()), maps)) {
        return std::nullopt;
      }
      for (const Access& input : reader->inputs()) {
        if (input.buffer == writers[0].output().buffer) {
          reads.add(input.layout);
        }
      }
    }
    std::vector<PlannedOperation> pieces;
    pieces.reserve(maps.size());
    for (const Map& map : maps) {
      pieces.push_back(interned(map.planned_for(slots_[slot].pieces[0].node), nullptr));
    }
    return pieces;
  }

  /// If `last_slot` is the last to write the buffer, and all its readers can do without it.
  void inline_into_readers(int buffer, size_t last_slot) {
    if (uses_[buffer].end_of_writes != last_slot + 1 || !buffers_[buffer].is_written_once) {
      return;
    }
    std::vector<Map> writers;
    Changes changes;
    Reads reads;
    for (const size_t slot : users_of(buffer)) {
      std::optional<std::vector<PlannedOperation>> pieces;
      if (slot > last_slot) {
        pieces = rewrite_readers(slot, writers, reads);
      } else if (collect_writers(slot, buffer, writers)) {
        pieces.emplace();
      }
      if (!pieces) {
        return;
      }
      changes.emplace_back(slot, std::move(*pieces));
    }
    // How often a broadcast repeats is not asked, or each batch size could need other kernels.
    const bool repeats_work =
        reads.is_broadcast &&
        std::ranges::any_of(writers, [](const Map& writer) { return writer.program != nullptr; });
    if (reads.elements > 0 && reads.elements <= allowance_for(writers) && !repeats_work) {
      commit(std::move(changes));
    }
  }

  /// If the slot is a GEMM that only one map reads, it takes that map's place, and does both.
  void take_epilogue(size_t slot) {
    const std::vector<PlannedOperation>& own = slots_[slot].pieces;
    if (own.size() != 1 || epilogue_in(own[0].operation->primitive) == nullptr) {
      return;
    }
    const PlannedOperation& gemm = own[0];
    const int sums = gemm.places.back().buffer;
    const std::vector<size_t> users = users_of(sums);
    const auto stays = [&](const Place& place) {
      return place.buffer == sums || is_settled(place.buffer, slot);
    };
    if (users.size() != 2 || users[0] != slot || !is_settled(sums, slot + 1) ||
        !std::ranges::all_of(gemm.places, stays)) {
      return;
    }
    std::vector<PlannedOperation> pieces = slots_[users[1]].pieces;
    const auto reads = [&](const PlannedOperation& piece) {
      return operand_in(piece, sums) < piece.places.size();
    };
    const auto reader = std::ranges::find_if(pieces, reads);
    const std::optional<Map> map = Map::of(*reader);
    const std::optional<PlannedOperation> both = map ? with_epilogue(gemm, *map) : std::nullopt;
    if (both && std::ranges::count_if(pieces, reads) == 1 &&
        device_.takes_strides(*both->operation)) {
      *reader = interned(*both, gemm.operation.get());
      commit({{slot, {}}, {users[1], std::move(pieces)}});
    }
  }

  /// `planned`, with each operand in the buffer of `from` moved to `to`.
  std::optional<PlannedOperation> redirected(PlannedOperation planned, const Access& from,
                                             const Access& to) {
    const Operation* original = planned.operation.get();
    bool keeps_layouts = true;
    for (size_t index = 0; (index = operand_in(planned, from.buffer)) < planned.places.size();) {
      const Access old = access_of(planned, index);
      if (old.layout.type != from.layout.type) {
        return std::nullopt;
      }
      if (const std::optional<Map> map = Map::of(planned)) {
        const std::optional<Map> moved = map->redirected(index, from, to);
        if (!moved) {
          return std::nullopt;
        }
        planned = moved->planned_for(planned.node);
      } else if (const std::optional<Access> moved = moved_whole(old, from, to)) {
        planned = with_operand(planned, index, *moved);
      } else {
        return std::nullopt;
      }
      keeps_layouts = keeps_layouts && access_of(planned, index).layout == old.layout;
    }
    if (!keeps_layouts && !device_.takes_strides(*planned.operation)) {
      return std::nullopt;
    }
    return planned.operation.get() == original ? planned : interned(planned, original);
  }

  static std::optional<Access> moved_whole(const Access& old, const Access& from,
                                           const Access& to) {
    const std::optional<IndexMap> map = IndexMap::find(old, from);
    std::optional<Placed> moved = map ? map->gather_whole(to) : std::nullopt;
    if (!moved) {
      return std::nullopt;
    }
    for (int64_t axis = 0; axis < old.layout.rank(); ++axis) {
      if (old.layout.shape[axis] == 1) {
        moved->layout.strides[axis] = old.layout.strides[axis];
      }
    }
    return Access{*moved, to.buffer};
  }

  /// Drops a copy, and moves every other use of one side's buffer to the other side.
  bool merge_sides(size_t copy_slot, size_t copy_piece, const Access& from, const Access& to) {
    const std::vector<size_t> users = users_of(from.buffer);
    if (users.empty() ||
        from.layout.size() * width_of(from.layout.type) != buffers_[from.buffer].bytes) {
      return false;
    }
    Changes changes;
    for (const size_t slot : users) {
      changes.push_back({slot, {}});
      for (size_t piece = 0; piece < slots_[slot].pieces.size(); ++piece) {
        if (slot == copy_slot && piece == copy_piece) {
          continue;
        }
        const PlannedOperation& planned = slots_[slot].pieces[piece];
        std::optional<PlannedOperation> moved = redirected(planned, from, to);
        if (!moved) {
          return false;
        }
        changes.back().second.push_back(std::move(*moved));
      }
    }
    commit(std::move(changes));
    return true;
  }

  void remove_if_copy(size_t slot, size_t piece) {
    const PlannedOperation& copy = slots_[slot].pieces[piece];
    if (!std::holds_alternative<Copy>(copy.operation->primitive)) {
      return;
    }
    const Access source = access_of(copy, 0);
    const Access target = access_of(copy, 1);
    if (!is_settled(source.buffer, slot) || !buffers_[target.buffer].is_written_once) {
      return;
    }
    if (!merge_sides(slot, piece, target, source) && buffers_[source.buffer].is_written_once) {
      merge_sides(slot, piece, source, target);
    }
  }

  Plan& plan_;
  std::span<const Region::Buffer> buffers_;
  const Device& device_;
  std::vector<Slot> slots_;
  std::vector<Uses> uses_;
  /// By their output's size. Any but a map has the operation that it was made from.
  std::unordered_multimap<int64_t, std::pair<const Operation*, std::shared_ptr<const Operation>>>
      known_;
  std::vector<PlannedOperation> replaced_;
};

}  // namespace

void fuse_regions(Plan& plan, std::span<const Region::Buffer> buffers, const Device& device) {
  if (std::ranges::any_of(
          buffers, [&](const Region::Buffer& buffer) { return is_candidate(buffer, device); })) {
    Fusion(plan, buffers, device).run();
  }
}

}  // namespace tenon
