#include "cpu/reduce/rows.h"

namespace tenon::cpu {

Step prepare(const Machine& machine, const Scan& scan, const Operation& operation) {
  return share_rows(machine, scan, operation);
}

}  // namespace tenon::cpu
