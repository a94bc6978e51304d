// Gather. The reference kernel already moves whole runs at once, so this adds only threads.

#include "cpu/device/steps.h"
#include "primitives/reference.h"

namespace tenon::cpu {

Step prepare(const Machine& machine, const Gather& gather, const Operation& operation) {
  const double cycles_per_element = operation.inputs[1].stride(-1) == 0 ? 0.5 : 20;
  return {[&machine, &gather, &operation, cycles_per_element](const Launch& launch) {
    machine.for_ranges(operation.output().size(), cycles_per_element,
                       [&](int64_t begin, int64_t end, int) {
                         reference::run_part(gather, operation, launch.addresses, begin, end);
                       });
  }};
}

}  // namespace tenon::cpu
