#include "cpu/attention/query_block.h"

namespace tenon::cpu {
namespace {

/// Cuts only at multiples of `longest`, so that a cut never falls inside a panel.
void add_stretch(KeyRange keys, std::uint64_t rows, int64_t longest,
                 std::vector<KeyStretch>& stretches) {
  while (keys.begin < keys.end) {
    const int64_t end = std::min(keys.end, (keys.begin / longest + 1) * longest);
    const bool continues = !stretches.empty() && stretches.back().rows == rows &&
                           stretches.back().keys.end == keys.begin && keys.begin % longest != 0;
    if (continues) {
      stretches.back().keys.end = end;
    } else {
      stretches.push_back({{keys.begin, end}, rows});
    }
    keys.begin = end;
  }
}

}  // namespace

KeyRange joint_range(std::span<const QueryRow> rows) {
  KeyRange joint;
  for (const QueryRow& row : rows) {
    if (row.keys.begin < row.keys.end) {
      joint.begin = joint.end == 0 ? row.keys.begin : std::min(joint.begin, row.keys.begin);
      joint.end = std::max(joint.end, row.keys.end);
    }
  }
  return joint;
}

void find_stretches(const Visibility& visibility, int64_t block_size, int64_t batch,
                    std::span<const QueryRow> rows, int64_t longest,
                    std::vector<KeyStretch>& stretches) {
  stretches.clear();
  const KeyRange joint = joint_range(rows);
  if (!visibility.is_sparse()) {
    add_stretch(joint, ~std::uint64_t{0}, longest, stretches);
    return;
  }
  std::vector<std::uint64_t> seen_by(ceil_div(joint.end, block_size));
  for (size_t row = 0; row < rows.size(); ++row) {
    for (const int64_t block : visibility.listed_blocks(batch, rows[row].head, rows[row].query)) {
      if (block < std::ssize(seen_by)) {
        seen_by[block] |= std::uint64_t{1} << row;
      }
    }
  }
  for (int64_t block = 0; block < std::ssize(seen_by); ++block) {
    if (seen_by[block] != 0) {
      const KeyRange keys = {std::max(block * block_size, joint.begin),
                             std::min((block + 1) * block_size, joint.end)};
      add_stretch(keys, seen_by[block], longest, stretches);
    }
  }
}

}  // namespace tenon::cpu
