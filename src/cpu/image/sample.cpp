// Sample. This adds threads to the reference kernel.

#include "cpu/device/steps.h"
#include "primitives/reference.h"

namespace tenon::cpu {

Step prepare(const Machine& machine, const Sample& sample, const Operation& operation) {
  const double cycles_per_element = 4 + 60 / static_cast<double>(operation.output().shape[2]);
  return {[&machine, &sample, &operation, cycles_per_element](const Launch& launch) {
    machine.for_ranges(operation.output().size(), cycles_per_element,
                       [&](int64_t begin, int64_t end, int) {
                         reference::run_part(sample, operation, launch.addresses, begin, end);
                       });
  }};
}

}  // namespace tenon::cpu
