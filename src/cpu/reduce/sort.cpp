// Sort, with rows shared among threads. Elements become ranks, which are unsigned and lower for
// what comes earlier. A long row is sorted by selection: candidates gather in a short list, which
// is cut back to the best whenever it fills. The worst one kept is a bar that most later blocks
// miss altogether, and one SIMD pass over a block shows that.

#include <bit>
#include <cmath>

#include "cpu/device/native_types.h"
#include "cpu/reduce/rows.h"

namespace tenon::cpu {
namespace {

using std::uint32_t;
using std::uint64_t;

constexpr int64_t block_size = 256;
/// Up to this length, comparing each element with all the others is quickest.
constexpr int64_t longest_short_row = 16;
constexpr uint32_t all_ones = ~uint32_t{0};

/// A type of up to 32 bits has ranks of 32 bits.
template <typename T>
void find_ranks(const Sort& sort, const void* values, int64_t count, uint64_t* ranks) {
  using Bits = std::conditional_t<sizeof(T) == 8, uint64_t, uint32_t>;
  constexpr Bits ones = ~Bits{0};
  constexpr Bits top = ~(ones >> 1);
  const Bits flip = sort.descending ? ones : 0;
  const Bits nan_rank = sort.nan_first ? 0 : ones;
  for (int64_t i = 0; i < count; ++i) {
    const T value = read_element<T>(values, i);
    if constexpr (std::is_integral_v<T>) {
      ranks[i] = static_cast<Bits>(value) ^ top ^ flip;
    } else {
      // Adding 0 turns -0 into 0.
      const auto bits = std::bit_cast<Bits>(value + T{0});
      // Shifts and masks, since SSE2 compares no 64-bit integers.
      constexpr int last = 8 * sizeof(Bits) - 1;
      constexpr auto infinity = std::bit_cast<Bits>(std::numeric_limits<T>::infinity());
      const Bits rank = bits ^ ((0 - (bits >> last)) | top) ^ flip;
      const Bits if_nan = 0 - ((infinity - (bits & ~top)) >> last);
      ranks[i] = (rank & ~if_nan) | (nan_rank & if_nan);
    }
  }
}

/// The first or last place of a value that is there. Any NaN stands for any other.
template <typename T>
int64_t find_place(const void* values, int64_t count, const void* wanted, bool is_last) {
  const T value = read_element<T>(wanted, 0);
  const int64_t step = is_last ? -1 : 1;
  int64_t place = is_last ? count - 1 : 0;
  if (std::isnan(value)) {
    while (!std::isnan(read_element<T>(values, place))) {
      place += step;
    }
    return place;
  }
  while (read_element<T>(values, place) != value) {
    place += step;
  }
  return place;
}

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
      : sort_(sort),
        type_(operation.inputs[0].type),
        width_(width_of(type_)),
        length_(operation.inputs[0].shape[1]),
        count_(operation.output().shape[1]),
        ranks_of_(with_native_type(type_, []<typename T>(T) { return find_ranks<T>; })),
        place_of_(with_native_type(type_, []<typename T>(T) { return find_place<T>; })),
        extreme_of_(kernels.fold_for(sort.descending ? Opcode::maximum : Opcode::minimum, type_)) {}

  bool is_possible() const { return ranks_of_ != nullptr && length_ <= all_ones; }
  double cycles_per_row() const {
    return static_cast<double>(length_ + (is_short() ? 5 * length_ : 100 * count_));
  }

  void run(Addresses addresses, int64_t begin, int64_t end) const {
    const auto* input = addresses.input<std::byte>(0) + begin * length_ * width_;
    int64_t* output = addresses.output<int64_t>() + begin * count_;
    if (is_short()) {
      sort_short_rows(input, end - begin, output);
    } else if (count_ == 1 && (sort_.nan_first || !is_float(type_))) {
      for (int64_t row = 0; row < end - begin; ++row) {
        output[row] = find_best(input + row * length_ * width_);
      }
    } else if (width_ == 8) {
      select_rows<WideCandidate>(input, end - begin, output);
    } else {
      select_rows<NarrowCandidate>(input, end - begin, output);
    }
  }

 private:
  bool is_short() const { return length_ <= (count_ == 1 ? 4 : 1) * longest_short_row; }

  int64_t place_of_lowest(const uint64_t* ranks, int64_t count) const {
    int64_t best = 0;
    uint64_t lowest = ranks[0];
    for (int64_t i = 1; i < count; ++i) {
      // In arithmetic, since a branch would be a toss of a coin.
      const int64_t wins = sort_.later_first ? ranks[i] <= lowest : ranks[i] < lowest;
      best += (i - best) & -wins;
      lowest = std::min(lowest, ranks[i]);
    }
    return best;
  }

  void sort_short_rows(const std::byte* input, int64_t rows, int64_t* output) const {
    std::array<uint64_t, block_size> ranks;
    const int64_t together = block_size / length_;
    for (int64_t first = 0; first < rows; first += together) {
      const int64_t count = std::min(together, rows - first) * length_;
      ranks_of_(sort_, input + first * length_ * width_, count, ranks.data());
      for (const uint64_t* row = ranks.data(); row < ranks.data() + count;
           row += length_, output += count_) {
        if (count_ == 1) {
          *output = place_of_lowest(row, length_);
        } else {
          order_by_counting(row, output);
        }
      }
    }
  }

  void order_by_counting(const uint64_t* ranks, int64_t* output) const {
    std::array<std::uint8_t, longest_short_row> places{};
    std::array<int64_t, longest_short_row> order;
    for (int64_t i = 0; i < length_; ++i) {
      for (int64_t later = i + 1; later < length_; ++later) {
        const int wins = sort_.later_first ? ranks[later] <= ranks[i] : ranks[later] < ranks[i];
        places[i] += wins;
        places[later] += 1 - wins;
      }
      order[places[i]] = i;
    }
    for (int64_t i = 0; i < count_; ++i) {
      output[i] = order[i];
    }
  }

  /// That of a block's extreme. Any NaN is the extreme.
  uint64_t rank_of_extreme(const std::byte* block, int64_t count, uint64_t& extreme) const {
    uint64_t rank = 0;
    extreme_of_(block, 1, count, &extreme);
    ranks_of_(sort_, &extreme, 1, &rank);
    return rank;
  }

  /// One pass finds the extreme and its piece, and a second its place there.
  int64_t find_best(const std::byte* row) const {
    constexpr int64_t piece = 4096;
    int64_t first = 0;
    uint64_t best = 0;
    uint64_t extreme = 0;
    InterruptionPoll poll;
    for (int64_t start = 0; start < length_; start += piece) {
      poll.count(piece);
      uint64_t own = 0;
      const uint64_t rank =
          rank_of_extreme(row + start * width_, std::min(piece, length_ - start), own);
      if (start == 0 || rank < best || (rank == best && sort_.later_first)) {
        best = rank;
        extreme = own;
        first = start;
      }
    }
    return first + place_of_(row + first * width_, std::min(piece, length_ - first), &extreme,
                             sort_.later_first);
  }

  template <typename Candidate>
  void select_rows(const std::byte* input, int64_t rows, int64_t* output) const {
    CountedVector<Candidate> candidates;
    for (int64_t row = 0; row < rows; ++row) {
      select_row(input + row * length_ * width_, output + row * count_, candidates);
    }
  }

  /// A few candidates are kept in order. Returns the bar.
  template <typename Candidate>
  Candidate sink_last(CountedVector<Candidate>& candidates) const {
    const Candidate last = candidates.back();
    size_t place = candidates.size() - 1;
    for (; place > 0 && last < candidates[place - 1]; --place) {
      candidates[place] = candidates[place - 1];
    }
    candidates[place] = last;
    if (std::ssize(candidates) > count_) {
      candidates.pop_back();
    }
    return std::ssize(candidates) == count_ ? candidates.back() : Candidate();
  }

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
      const uint64_t best = start > 0 ? rank_of_extreme(row + start * width_, count, extreme) : 0;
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
        if (count_ <= longest_short_row) {
          bar = sink_last(candidates);
        } else if (std::ssize(candidates) == 2 * count_) {
          keep_best();
        }
      }
    }
    if (count_ > longest_short_row) {
      keep_best();
      std::sort(candidates.begin(), candidates.end(), is_less);
    }
    std::ranges::transform(candidates, output,
                           [&](Candidate candidate) { return candidate.index() ^ flip; });
  }

  const Sort& sort_;
  ElementType type_;
  int64_t width_;
  int64_t length_;
  int64_t count_;
  void (*ranks_of_)(const Sort&, const void* values, int64_t count, uint64_t* ranks);
  int64_t (*place_of_)(const void* values, int64_t count, const void* wanted, bool is_last);
  Fold extreme_of_;
};

}  // namespace

Step prepare(const Machine& machine, const Sort& sort, const Operation& operation) {
  const RowSorter sorter(machine.kernels, sort, operation);
  if (!sorter.is_possible()) {
    return share_rows(machine, sort, operation);
  }
  return {[sorter, &machine, &operation](const Launch& launch) {
    machine.for_ranges(
        operation.output().shape[0], sorter.cycles_per_row(),
        [&](int64_t begin, int64_t end, int) { sorter.run(launch.addresses, begin, end); });
  }};
}

}  // namespace tenon::cpu
