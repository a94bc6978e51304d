#include "cpu/indexing/plane.h"

#include "primitives/reference/moving.h"

namespace tenon::cpu {

void copy_plane(const Kernels& kernels, int64_t width, const std::byte* source, std::byte* target,
                PlaneAxis rows, PlaneAxis columns) {
  constexpr int64_t most_short_row_bytes = 2048;
  const int64_t bytes = columns.size * width;
  const bool is_run = columns.from == 1 && columns.to == 1;
  const bool has_vectors = width <= 8 && columns.to == 1;
  if (is_run && bytes <= most_short_row_bytes) {
    kernels.copy_rows({source, rows.from * width}, {target, rows.to * width}, rows.size, bytes);
  } else if (is_run) {
    for (int64_t row = 0; row < rows.size; ++row) {
      kernels.copy_bytes(source + row * rows.from * width, target + row * rows.to * width, bytes);
    }
  } else if (has_vectors && columns.from == 0 && bytes >= 16) {
    kernels.fill_rows(width, {source, rows.from}, {target, rows.to}, rows.size, columns.size);
  } else if (has_vectors && rows.from == 1) {
    kernels.transpose_elements(width, {source, columns.from}, {target, rows.to}, columns.size,
                               rows.size);
  } else {
    if (columns.size < 8 && rows.size > columns.size) {
      std::swap(rows, columns);
    }
    for (int64_t row = 0; row < rows.size; ++row) {
      reference::copy_run(width, source, {row * rows.from, columns.size, columns.from}, target,
                          {row * rows.to, columns.size, columns.to});
    }
  }
}

}  // namespace tenon::cpu
