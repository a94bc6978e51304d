#pragma once

// Operations that hand their output straight on to the next may share a kernel.

#include "device/region.h"

namespace tenon::cuda {

/// One of a chain of operations, each of which reads all of the one before's only output.
struct Link {
  const Operation* operation;
  /// Which of its inputs that is, for any but the first.
  size_t input = 0;
  /// Something besides the next link needs its output.
  bool has_other_readers = true;
};

/// The addresses of `next`, given those of the operation before it in a joined step.
inline Addresses addresses_after(const Operation& earlier, const Operation& next,
                                 Addresses addresses) {
  const Address* inputs = addresses.outputs + earlier.outputs.size();
  return {inputs, inputs + next.inputs.size()};
}

/// The chain of up to three operations from a region's `first` on. It has at least that one.
void find_chain(const Region& region, size_t first, std::vector<Link>& chain);

/// Whether its kernel may take in a program that makes its input.
bool takes_program_before(const Operation& operation);

}  // namespace tenon::cuda
