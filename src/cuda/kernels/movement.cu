// Copy and Gather: a thread for each element. They only move bits, so the host compiles them for
// one type of each width.

#include "fault.cuh"
#include "grid.cuh"

namespace tenon::cuda {

using uint8 = unsigned char;
using uint16 = unsigned short;
using uint32 = unsigned;
using uint64 = unsigned long long;
struct complex128 {
  uint64 words[2];
};
using Element = ELEMENT;

extern "C" __global__ void copy(const __grid_constant__ CopyArguments a) {
  await_earlier_kernels();
  for (Index i = thread_index(); i < a.extents.count; i += thread_count()) {
    element_at<Element>(a.extents, a.output, i) = element_at<Element>(a.extents, a.input, i);
  }
}

extern "C" __global__ void gather(const __grid_constant__ GatherArguments a) {
  await_earlier_kernels();
  for (Index i = thread_index(); i < a.extents.count; i += thread_count()) {
    Index offset = offset_at(a.extents, a.data, i);
    Index place = offset_at(a.extents, a.indices, i);
    bool inside = true;
    for (int axis = 0; inside && axis < a.indexed.rank; ++axis) {
      const Index size = a.indexed.sizes[axis];
      const Index index = a.wide_indices ? static_cast<const long long*>(a.indices.data)[place]
                                         : static_cast<const int*>(a.indices.data)[place];
      inside = index >= -size && index < size;
      if (inside) {
        offset += (index < 0 ? index + size : index) * a.indexed_strides[axis];
      } else {
        report(a.fault, FaultKind::index, index, size);
      }
      place += a.index_stride;
    }
    static_cast<Element*>(a.output)[i] =
        inside ? static_cast<const Element*>(a.data.data)[offset] : Element();
  }
}

}  // namespace tenon::cuda
