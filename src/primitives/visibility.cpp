#include "primitives/visibility.h"

#include <cstring>

namespace tenon {

Visibility::Visibility(const Attention& attention, const Operation& operation, Addresses addresses)
    : attention_(attention),
      operation_(operation),
      addresses_(addresses),
      block_rows_(addresses.input<std::int32_t>(Attention::block_rows)) {
  const int64_t queries = operation.output().shape[2];
  const int64_t capacity = operation.inputs[Attention::key].shape[2];
  const auto* key_lengths = addresses.input<std::int32_t>(Attention::key_lengths);
  const auto* query_lengths = addresses.input<std::int32_t>(Attention::query_lengths);
  for (int64_t batch = 0; batch < operation.output().shape[0]; ++batch) {
    const int64_t keys =
        key_lengths == nullptr ? capacity : key_lengths[batch] + attention.length_offset;
    if (keys < 0 || keys > capacity) {
      fail_range({RangeFault::Kind::key_length, keys, capacity});
    }
    Sequence sequence{keys, queries, attention.first_position};
    if (attention.alignment == Attention::Alignment::padded_end) {
      const int64_t most = std::min(queries, keys);
      sequence.queries = query_lengths == nullptr ? most : query_lengths[batch];
      if (sequence.queries < 0 || sequence.queries > most) {
        fail_range({RangeFault::Kind::query_length, sequence.queries, most});
      }
    }
    if (attention.alignment != Attention::Alignment::fixed) {
      sequence.first_position = keys - sequence.queries;
    }
    sequences_.push_back(sequence);
  }
}

KeyRange Visibility::range(int64_t batch, int64_t query) const {
  const Sequence& row = sequences_[batch];
  if (query >= row.queries) {
    return {};
  }
  const int64_t position = row.first_position + query;
  KeyRange range{0, row.keys};
  if (attention_.keys_before != Attention::unbounded) {
    range.begin = std::clamp<int64_t>(position - attention_.keys_before, 0, row.keys);
  }
  if (attention_.keys_after != Attention::unbounded) {
    range.end = std::clamp(position + attention_.keys_after + 1, range.begin, row.keys);
  }
  return range;
}

std::span<const std::int32_t> Visibility::listed_blocks(int64_t batch, int64_t head,
                                                        int64_t query) const {
  if (query >= sequences_[batch].queries) {
    return {};
  }
  const Shape& rows = operation_.inputs[Attention::block_rows].shape;
  const int64_t blocks = rows[1] - 1;
  const int64_t entries = operation_.inputs[Attention::block_columns].shape[1];
  const int64_t layout = head % rows[0];
  const int64_t block = (sequences_[batch].first_position + query) / attention_.block_size;
  const int64_t begin = block_rows_[layout * rows[1] + block];
  const int64_t end = block_rows_[layout * rows[1] + block + 1];
  if (begin < 0 || end < begin || end > entries) {
    fail_range({RangeFault::Kind::block_offset, begin < 0 ? begin : end, entries});
  }
  const auto* columns = addresses_.input<std::int32_t>(Attention::block_columns) + layout * entries;
  const std::span listed(columns + begin, columns + end);
  for (const int64_t column : listed) {
    if (column < 0 || column >= blocks) {
      fail_range({RangeFault::Kind::block_column, column, blocks});
    }
  }
  return listed;
}

void Visibility::append(int64_t batch, int64_t key_head) const {
  const Sequence& row = sequences_[batch];
  for (const auto& [from, to] : {std::pair(Attention::new_key, Attention::key),
                                 std::pair(Attention::new_value, Attention::value)}) {
    const auto address = [&](size_t input, int64_t position) {
      const Layout& layout = operation_.inputs[input];
      const int64_t offset =
          batch * layout.strides[0] + key_head * layout.strides[1] + position * layout.strides[2];
      return addresses_.inputs[input].pointer<std::byte>() + offset * width_of(layout.type);
    };
    const Layout& fresh = operation_.inputs[from];
    for (int64_t query = 0; fresh.is_present() && query < row.queries; ++query) {
      std::memcpy(address(to, row.first_position + query), address(from, query),
                  fresh.shape[3] * width_of(fresh.type));
    }
  }
}

bool is_for_training(const Operation& operation) {
  return operation.outputs.size() > 1 || operation.inputs[Attention::row_keys].is_present();
}

bool is_plain_training(const Attention& attention, const Operation& operation) {
  const auto inputs = std::span(operation.inputs);
  const Shape& query = inputs[Attention::query].shape;
  const Shape& value = inputs[Attention::value].shape;
  const auto has_aligned_rows = [](const Layout& rows) {
    const auto is_aligned = [&](int64_t stride) { return stride * width_of(rows.type) % 16 == 0; };
    return rows.alignment >= 16 &&
           std::ranges::all_of(std::span(rows.strides).first(3), is_aligned);
  };
  return operation.outputs.size() > 1 && attention.mask_hides_keys &&
         !attention.nan_weights_to_zero && attention.softcap == 0 &&
         attention.keys_before == Attention::unbounded && attention.keys_after <= 0 &&
         attention.alignment == Attention::Alignment::fixed && attention.first_position == 0 &&
         std::ranges::none_of(inputs.first(Attention::row_keys).subspan(Attention::sinks),
                              &Layout::is_present) &&
         query[1] == value[1] && query[3] == value[3] &&
         std::ranges::all_of(inputs.first(Attention::mask), has_aligned_rows);
}

bool gives_zeros(const Attention& attention, const Operation& operation, double total) {
  return operation.inputs[Attention::key].shape[2] == 0 ||
         (attention.mask_hides_keys && total == 0) ||
         (attention.nan_weights_to_zero && !(total > 0));
}

}  // namespace tenon
