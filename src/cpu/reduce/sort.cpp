// Sort, with rows shared among threads. Elements become ranks, and a short row is ordered by
// counting. A longer one is sorted by selection: what passes a bar gathers in a list, which is cut
// back to the best whenever it fills. The worst one kept is the next bar.

#include <bit>

#include "cpu/device/native_types.h"
#include "cpu/reduce/arg_max.h"
#include "cpu/reduce/rows.h"

namespace tenon::cpu {
namespace {

using std::uint32_t;
using std::uint64_t;

constexpr int64_t block_size = 256;
/// Up to so many places, the list is short enough for counting.
constexpr int64_t most_counted_places = most_counted_ranks / 2;
constexpr uint32_t all_ones = ~uint32_t{0};

template <typename T, int64_t Size>
using WithSpare = std::array<T, Size + 8>;

/// A candidate holds its rank above its index, so that one comparison also settles ties.
struct NarrowCandidate {
  NarrowCandidate() = default;
  NarrowCandidate(uint64_t rank, uint32_t index) : both(rank << 32 | index) {}
  uint64_t rank() const { return both >> 32; }
  uint32_t index() const { return static_cast<uint32_t>(both); }
  bool operator<(NarrowCandidate other) const { return both < other.both; }

  uint64_t both = ~uint64_t{0};
};

struct WideCandidate {
  uint64_t rank() const { return high; }
  uint32_t index() const { return low; }
  bool operator<(WideCandidate other) const {
    return high < other.high || (high == other.high && low < other.low);
  }

  uint64_t high = ~uint64_t{0};
  uint32_t low = all_ones;
};

class RowSorter {
 public:
  RowSorter(const Kernels& kernels, const Sort& sort, const Operation& operation)
      : kernels_(kernels),
        sort_(sort),
        type_(operation.inputs[0].type),
        width_(width_of(type_)),
        length_(operation.inputs[0].shape[1]),
        count_(operation.output().shape[1]),
        groups_(count_ <= 5    ? 16
                : count_ <= 16 ? 32
                               : most_counted_ranks),
        ranks_of_(kernels.sort_loops_for(type_).find_ranks),
        extreme_of_(kernels.fold_for(sort.descending ? Opcode::maximum : Opcode::minimum, type_)),
        better_(kernels.loop_for(sort.descending ? Opcode::maximum : Opcode::minimum, type_)),
        less_{kernels.loop_for(Opcode::less, type_), kernels.loop_for(Opcode::less_equal, type_)} {}

  bool is_possible() const { return ranks_of_ != nullptr && length_ <= all_ones; }
  double cycles_per_row() const {
    return static_cast<double>(length_ + (is_short() ? 5 * length_ : 100 * count_));
  }

  void run(Addresses addresses, int64_t begin, int64_t end) const {
    const auto* input = addresses.input<std::byte>(0) + begin * length_ * width_;
    int64_t* output = addresses.output<int64_t>() + begin * count_;
    if (is_short()) {
      sort_short_rows(input, end - begin, output);
    } else if (count_ <= most_counted_places) {
      const auto select = with_bits_of_width(
          width_, []<typename Bits>(Bits) { return &RowSorter::select_few<Bits>; });
      for (int64_t row = 0; row < end - begin; ++row) {
        (this->*select)(input + row * length_ * width_, output + row * count_);
      }
    } else if (width_ == 8) {
      select_rows<WideCandidate>(input, end - begin, output);
    } else {
      select_rows<NarrowCandidate>(input, end - begin, output);
    }
  }

 private:
  bool is_short() const { return length_ <= std::min(2 * groups_, most_counted_ranks); }

  template <typename IndexOf>
  void write_first(const int64_t* places, int64_t length, IndexOf index_of, int64_t* output) const {
    std::array<int64_t, most_counted_ranks> order;
    for (int64_t i = 0; i < length; ++i) {
      order[places[i]] = index_of(i);
    }
    for (int64_t i = 0; i < count_; ++i) {
      output[i] = order[i];
    }
  }

  void sort_short_rows(const std::byte* input, int64_t rows, int64_t* output) const {
    WithSpare<uint64_t, block_size> ranks{};
    WithSpare<int64_t, block_size> places;
    const int64_t together = block_size / length_;
    for (int64_t first = 0; first < rows; first += together) {
      const int64_t count = std::min(together, rows - first);
      ranks_of_(sort_, input + first * length_ * width_, count * length_, ranks.data());
      kernels_.count_places(ranks.data(), count, length_, sort_.later_first, places.data());
      for (int64_t row = 0; row < count; ++row, output += count_) {
        write_first(&places[row * length_], length_, std::identity(), output);
      }
    }
  }

  static constexpr uint64_t all_fail = 0x0101010101010101;

  /// The places of the bytes that are 0. Returns how many there are.
  static int64_t list_passes(const uint64_t* fails, int64_t count, std::uint8_t* passed) {
    int64_t passes = 0;
    for (int64_t word = 0; 8 * word < count; ++word) {
      for (uint64_t bits = fails[word] ^ all_fail; bits != 0; bits &= bits - 1) {
        passed[passes++] = static_cast<std::uint8_t>(8 * word + std::countr_zero(bits) / 8);
      }
    }
    return passes;
  }

  /// The first bar comes from the extremes of interleaved groups, and so hardly more elements pass
  /// it than are wanted. A NaN passes any bar.
  template <typename Bits>
  void select_few(const std::byte* row, int64_t* output) const {
    std::array<Bits, most_counted_ranks> values;
    std::array<int64_t, most_counted_ranks> indices;
    WithSpare<uint64_t, most_counted_ranks> ranks;
    WithSpare<int64_t, most_counted_ranks> places;
    std::array<Bits, block_size> bar;
    std::array<uint64_t, block_size / 8 + 1> fails;
    int64_t listed = groups_;
    const auto find_places = [&] {
      ranks_of_(sort_, values.data(), listed, ranks.data());
      std::fill_n(&ranks[listed], 8, 0);
      kernels_.count_places(ranks.data(), 1, listed, sort_.later_first, places.data());
    };
    const auto raise_bar = [&] {
      find_places();
      const Bits last = values[std::ranges::find(places, count_ - 1) - places.begin()];
      kernels_.fill(sizeof last, &last, bar.data(), std::min(length_, block_size));
    };
    find_group_extremes(row, values.data());
    raise_bar();
    listed = 0;
    // How many more may tie with the bar before they come too late.
    int64_t ties_left = sort_.later_first ? length_ : count_;
    InterruptionPoll poll;
    for (int64_t start = 0; start < length_; start += block_size) {
      const int64_t count = std::min(block_size, length_ - start);
      poll.count(block_size);
      const void* block = row + start * width_;
      fails[count / 8] = all_fail;
      less_[ties_left > 0 ? 0 : 1](
          sort_.descending ? LoopOperands{block, bar.data()} : LoopOperands{bar.data(), block},
          fails.data(), count);
      std::array<std::uint8_t, block_size> passed;
      const int64_t passes = list_passes(fails.data(), count, passed.data());
      for (const int64_t place : std::span(passed).first(passes)) {
        if (listed == most_counted_ranks) {
          raise_bar();
          ties_left = sort_.later_first ? length_ : 0;
          listed = 0;
          for (int64_t i = 0; i < most_counted_ranks; ++i) {
            values[listed] = values[i];
            indices[listed] = indices[i];
            listed += places[i] < count_ ? 1 : 0;
          }
        }
        values[listed] = read_element<Bits>(block, place);
        indices[listed] = start + place;
        const int64_t ties = values[listed] == bar[0] ? 1 : 0;
        ties_left -= ties;
        listed += 1 - (ties_left < 0 ? ties : 0);
      }
    }
    find_places();
    write_first(places.data(), listed, [&](int64_t i) { return indices[i]; }, output);
  }

  /// Element i is in the group i % groups_, unless it is among the last few.
  void find_group_extremes(const std::byte* row, void* extremes) const {
    std::array<uint64_t, block_size> lines;
    auto* bytes = reinterpret_cast<std::byte*>(lines.data());
    int64_t count = std::min(length_, block_size) / groups_;
    const int64_t step = count * groups_;
    std::memcpy(bytes, row, step * width_);
    InterruptionPoll poll;
    for (int64_t start = step; start + groups_ <= length_; start += step) {
      poll.count(step);
      better_({bytes, row + start * width_}, bytes, std::min(step, length_ - start));
    }
    while (count > 1) {
      const int64_t half = count / 2;
      count -= half;
      better_({bytes, bytes + count * groups_ * width_}, bytes, half * groups_);
    }
    std::memcpy(extremes, bytes, groups_ * width_);
  }

  template <typename Candidate>
  void select_rows(const std::byte* input, int64_t rows, int64_t* output) const {
    CountedVector<Candidate> candidates;
    for (int64_t row = 0; row < rows; ++row) {
      select_row(input + row * length_ * width_, output + row * count_, candidates);
    }
  }

  /// Most later blocks miss the bar altogether, which their extreme shows.
  template <typename Candidate>
  void select_row(const std::byte* row, int64_t* output,
                  CountedVector<Candidate>& candidates) const {
    const uint32_t flip = sort_.later_first ? all_ones : 0;
    Candidate bar;
    InterruptionPoll poll;
    // Comparisons are counted only where there are so many that a run could not wait for them.
    const bool is_long = count_ > InterruptionPoll::interval;
    const auto is_less = [&](Candidate left, Candidate right) {
      if (is_long) {
        poll.count();
      }
      return left < right;
    };
    const auto keep_best = [&] {
      std::nth_element(candidates.begin(), candidates.begin() + count_ - 1, candidates.end(),
                       is_less);
      candidates.resize(count_);
      bar = candidates.back();
    };
    // A NaN that comes last says nothing of the others in its block.
    const uint64_t last_rank = Candidate().rank();
    std::array<uint64_t, block_size> ranks;
    candidates.clear();
    for (int64_t start = 0; start < length_; start += block_size) {
      const int64_t count = std::min(block_size, length_ - start);
      poll.count(block_size);
      uint64_t extreme = 0;
      uint64_t best = 0;
      extreme_of_(row + start * width_, 1, count, &extreme);
      ranks_of_(sort_, &extreme, 1, &best);
      const Candidate first_possible{best, flip == 0 ? static_cast<uint32_t>(start) : 0};
      if (bar < first_possible && best != last_rank) {
        continue;
      }
      ranks_of_(sort_, row + start * width_, count, ranks.data());
      for (int64_t i = 0; i < count; ++i) {
        const Candidate candidate{ranks[i], static_cast<uint32_t>(start + i) ^ flip};
        if (bar < candidate) {
          continue;
        }
        candidates.push_back(candidate);
        if (std::ssize(candidates) == 2 * count_) {
          keep_best();
        }
      }
    }
    keep_best();
    std::sort(candidates.begin(), candidates.end(), is_less);
    std::ranges::transform(candidates, output,
                           [&](Candidate candidate) { return candidate.index() ^ flip; });
  }

  const Kernels& kernels_;
  const Sort& sort_;
  ElementType type_;
  int64_t width_;
  int64_t length_;
  int64_t count_;
  int64_t groups_;
  void (*ranks_of_)(const Sort&, const void* values, int64_t count, uint64_t* ranks);
  Fold extreme_of_;
  Loop better_;
  /// The second also holds for equals.
  std::array<Loop, 2> less_;
};

}  // namespace

Step prepare(const Machine& machine, const Sort& sort, const Operation& operation) {
  if (std::optional<Step> step = prepare_arg_max(machine, sort, operation)) {
    return std::move(*step);
  }
  const RowSorter sorter(machine.kernels, sort, operation);
  if (!sorter.is_possible() || operation.output().rank() > 2) {
    return share_rows(machine, sort, operation);
  }
  return {[sorter, &machine, &operation](const Launch& launch) {
    machine.for_ranges(
        operation.output().shape[0], sorter.cycles_per_row(),
        [&](int64_t begin, int64_t end, int) { sorter.run(launch.addresses, begin, end); });
  }};
}

}  // namespace tenon::cpu
