#include "cpu/device/chain.h"

namespace tenon::cpu {
namespace {

/// The frame of the first window, or else of the first operation that has one.
std::optional<Frame> first_frame(std::span<const PlannedOperation> operations) {
  std::optional<Frame> found;
  for (const PlannedOperation& planned : operations) {
    const std::optional<Frame> own = RowCut::natural_frame(*planned.operation);
    if (own && planned.operation->output().rank() > 2) {
      return own;
    }
    found = found ? found : own;
  }
  return found;
}

class Linker {
 public:
  Linker(std::span<const PlannedOperation> operations, std::span<const Region::Buffer> buffers,
         Chain& chain)
      : operations_(operations), buffers_(buffers), chain_(chain) {}

  /// Decides where the buffer that a link writes lives. False if the strips cannot share it.
  bool place_output(size_t writer) {
    const int buffer = operations_[writer].places.back().buffer;
    const int64_t height = chain_.links[writer].cut.height();
    const int64_t row_bytes = buffers_[buffer].bytes / (chain_.images * height);
    int uses = 0;
    bool is_read = false;
    bool is_shared_among_rows = false;
    bool fits = true;
    for_each_use(buffer, [&](Chain::Link& link, size_t index, const Place& place) {
      const RowCut::Operand& operand = link.cut.operands()[index];
      fits = fits && operand.is_cut() && operand.height == height &&
             operand.row_bytes == row_bytes && operand.image_bytes == height * row_bytes &&
             operand.reach >= 0 && place.byte_offset + operand.reach <= row_bytes;
      ++uses;
      is_read = index + 1 < link.lines.size();
      is_shared_among_rows |= index == 0 && link.cut.slides();
    });
    if (!fits) {
      return false;
    }
    if (!buffers_[buffer].is_temporary || uses < buffers_[buffer].uses || !is_read) {
      // Two bands would both write the rows that a later window needs.
      const auto slides = [](const Chain::Link& link) { return link.cut.slides(); };
      return !is_shared_among_rows &&
             std::ranges::none_of(std::span(chain_.links).subspan(writer + 1), slides);
    }
    if (chain_.links[writer].lines.back() == Chain::elsewhere) {
      for_each_use(buffer, [&](Chain::Link& link, size_t index, const Place& place) {
        link.lines[index] = static_cast<int>(chain_.row_bytes.size());
        link.offsets[index] = place.byte_offset;
      });
      chain_.row_bytes.push_back(row_bytes);
      chain_.kept_bytes += buffers_[buffer].bytes;
    }
    return true;
  }

 private:
  template <typename Visitor>
  void for_each_use(int buffer, Visitor visit) {
    for (size_t link = 0; link < operations_.size(); ++link) {
      const std::vector<Place>& places = operations_[link].places;
      for (size_t index = 0; index < places.size(); ++index) {
        if (places[index].buffer == buffer) {
          visit(chain_.links[link], index, places[index]);
        }
      }
    }
  }

  std::span<const PlannedOperation> operations_;
  std::span<const Region::Buffer> buffers_;
  Chain& chain_;
};

using Ranges = std::array<RowRange, Chain::max_links>;
using LinkRows = std::array<int64_t, Chain::max_links>;

/// The rows that each link must compute for a strip, found from the last link back. `wanted` gets
/// the rows that each line buffer must hold.
Ranges rows_for(const Chain& chain, RowRange strip, const LinkRows& done, Ranges& wanted) {
  Ranges due;
  for (size_t number = chain.links.size(); number-- > 0;) {
    const Chain::Link& link = chain.links[number];
    const int own = link.lines.back();
    due[number] = own == Chain::elsewhere
                      ? strip
                      : RowRange{std::max(wanted[own].begin, done[number]), wanted[own].end};
    for (size_t index = 0; due[number].count() > 0 && index + 1 < link.lines.size(); ++index) {
      if (const int line = link.lines[index]; line != Chain::elsewhere) {
        const RowRange rows = link.cut.rows_of(index, due[number]);
        RowRange& all = wanted[line];
        all = all.count() == 0
                  ? rows
                  : RowRange{std::min(all.begin, rows.begin), std::max(all.end, rows.end)};
      }
    }
  }
  return due;
}

}  // namespace

std::optional<Chain> Chain::of(std::span<const PlannedOperation> operations,
                               std::span<const Region::Buffer> buffers) {
  std::optional<Frame> frame = first_frame(operations);
  if (!frame) {
    return std::nullopt;
  }
  Chain chain;
  chain.images = frame->images;
  for (const PlannedOperation& planned : operations) {
    std::optional<RowCut> cut = RowCut::of(*planned.operation, *frame);
    if (!cut) {
      return std::nullopt;
    }
    frame->height = cut->height();
    const size_t operands = planned.places.size();
    chain.links.push_back(
        {std::move(*cut), std::vector<int>(operands, elsewhere), std::vector<int64_t>(operands)});
  }
  Linker linker(operations, buffers, chain);
  for (size_t writer = 0; writer < operations.size(); ++writer) {
    if (!linker.place_output(writer)) {
      return std::nullopt;
    }
  }
  const auto is_apart = [](const Link& link) { return std::ranges::max(link.lines) == elsewhere; };
  return std::ranges::any_of(chain.links, is_apart) ? std::nullopt
                                                    : std::optional(std::move(chain));
}

void Chain::walk(int64_t band, const Visitor& visitor) const {
  const int64_t first = height() * band / bands;
  const int64_t rows = height() * (band + 1) / bands - first;
  const int64_t strips = ceil_div(rows, strip_height);
  Ranges held;
  LinkRows tops{};
  // Links that write parts of one buffer may have come differently far.
  LinkRows done{};
  for (int64_t strip = 0; strip < strips; ++strip) {
    Ranges wanted;
    const Ranges due = rows_for(
        *this, {first + rows * strip / strips, first + rows * (strip + 1) / strips}, done, wanted);
    for (size_t line = 0; line < row_bytes.size(); ++line) {
      if (const auto [begin, end] = wanted[line]; begin < end) {
        const int64_t kept = std::max<int64_t>(held[line].end - begin, 0);
        visitor.slide(line, begin - held[line].begin, kept, std::max(end - begin, kept));
        held[line] = {begin, std::max(end, held[line].end)};
        tops[line] = begin;
      }
    }
    for (size_t link = 0; link < links.size(); ++link) {
      if (due[link].count() > 0) {
        visitor.compute(link, due[link], tops);
        done[link] = due[link].end;
      }
    }
  }
}

}  // namespace tenon::cpu
