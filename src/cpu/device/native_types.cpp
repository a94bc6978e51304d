#include "cpu/device/native_types.h"

#include <algorithm>
#include <array>

namespace tenon::cpu {

void truncate_slowly(ElementType from, const void* input, ElementType to, void* output,
                     int64_t count) {
  std::array<double, 64> values;
  for (int64_t start = 0; start < count; start += std::ssize(values)) {
    const Run run{start, std::min<int64_t>(std::ssize(values), count - start)};
    load_elements(from, input, run, values.data());
    store_elements(to, output, run, values.data());
  }
}

}  // namespace tenon::cpu
