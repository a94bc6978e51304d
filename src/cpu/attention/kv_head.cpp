#include "cpu/attention/kv_head.h"

#include "cpu/gemm/packing.h"

namespace tenon::cpu {

Rows StoredRows::as_floats(const Kernels& kernels, KeyRange rows, float* scratch) const {
  const int64_t count = rows.end - rows.begin;
  if (type == ElementType::float32) {
    return {reinterpret_cast<const float*>(address(rows.begin)), stride, count, columns};
  }
  if (stride == columns) {
    kernels.widen_row(type, address(rows.begin), scratch, count * columns);
  }
  for (int64_t row = 0; stride != columns && row < count; ++row) {
    kernels.widen_row(type, address(rows.begin + row), scratch + row * columns, columns);
  }
  return {scratch, columns, count, columns};
}

void KeyHead::pack(KeyRange range, float* packed_keys, float* packed_values) {
  static_assert(short_stretch % max_panel_columns == 0);
  packed_ = {range.begin / short_stretch * short_stretch, range.end};
  packed_keys_ = packed_keys;
  packed_values_ = packed_values;
  const int64_t count = packed_.end - packed_.begin;
  for (int64_t done = 0; done < count; done += short_stretch) {
    const KeyRange part = {packed_.begin + done,
                           std::min(packed_.begin + done + short_stretch, packed_.end)};
    const Rows keys = keys_.as_floats(kernels_, part, scratch_);
    pack_matrix(kernels_, {keys.data, keys.columns, keys.count, 1, keys.stride},
                packed_keys + done * keys.columns);
    const Rows values = values_.as_floats(kernels_, part, scratch_);
    for (int64_t column = 0; column < values.columns; column += kernels_.panel_columns) {
      const int64_t columns = std::min(kernels_.panel_columns, values.columns - column);
      pack_matrix(kernels_, {values.data + column, values.count, columns, values.stride, 1},
                  packed_values + column * count + done * round_up(columns, kernels_.lanes));
    }
  }
}

int64_t KeyHead::multiply_keys(std::span<const float* const> queries, KeyRange range,
                               Block<float> products) const {
  if (packed_keys_ == nullptr) {
    const Rows keys = keys_.as_floats(kernels_, range, scratch_);
    for (size_t row = 0; row < queries.size(); row += few_queries) {
      kernels_.dot_rows(queries.subspan(row, std::min<size_t>(few_queries, queries.size() - row)),
                        keys, products.data + row * products.stride, products.stride,
                        values_.address(range.begin));
    }
    return range.begin;
  }
  const int64_t width = kernels_.panel_columns;
  const int64_t first = range.begin / width * width;
  const int64_t panel_floats = width * keys_.columns;
  const Segment whole{0, keys_.columns};
  for (int64_t key = first; key < range.end; key += width) {
    const float* panel = packed_keys_ + (key - packed_.begin) * keys_.columns;
    // The last panel is padded with zeros to whole vectors.
    const int64_t columns = std::min(width, round_up(packed_.end - key, kernels_.lanes));
    kernels_.multiply_panel(
        {.rows = queries,
         .segments = {&whole, 1},
         .panel = panel,
         .columns = columns,
         .output = {products.data + key - first, products.stride},
         .upcoming = std::as_bytes(
             std::span(panel + panel_floats, key + width < packed_.end ? panel_floats : 0))});
  }
  return first;
}

void KeyHead::add_values(Block<const float> weights, int64_t rows, KeyRange range, float* sums,
                         int64_t next_key) const {
  const int64_t head_size = values_.columns;
  if (packed_values_ == nullptr) {
    const Rows values = values_.as_floats(kernels_, range, scratch_);
    for (int64_t row = 0; row < rows; row += few_queries) {
      kernels_.add_rows(weights.data + row * weights.stride, weights.stride,
                        std::min(few_queries, rows - row), values, sums + row * head_size,
                        keys_.address(next_key));
    }
    return;
  }
  std::array<const float*, max_block_rows> starts{};
  for (int64_t row = 0; row < rows; ++row) {
    starts[row] = weights.data + row * weights.stride;
  }
  const auto panel_at = [&](int64_t column, int64_t key) {
    const int64_t width =
        round_up(std::min(kernels_.panel_columns, head_size - column), kernels_.lanes);
    return packed_values_ + column * (packed_.end - packed_.begin) + (key - packed_.begin) * width;
  };
  const Segment whole{0, range.end - range.begin};
  for (int64_t column = 0; column < head_size; column += kernels_.panel_columns) {
    const int64_t next_column = column + kernels_.panel_columns;
    const float* upcoming =
        next_column < head_size ? panel_at(next_column, range.begin) : panel_at(0, next_key);
    kernels_.multiply_panel(
        {.rows = std::span(starts).first(rows),
         .segments = {&whole, 1},
         .panel = panel_at(column, range.begin),
         .columns = std::min(kernels_.panel_columns, head_size - column),
         .output = {sums + column, head_size},
         .addend = sums + column,
         .upcoming = std::as_bytes(
             std::span(upcoming, whole.length * std::min(kernels_.panel_columns, head_size)))});
  }
}

}  // namespace tenon::cpu
