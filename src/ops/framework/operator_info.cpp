// The registry, as the public API shows it.

#include "ops/operator.h"
#include "tenon/operators.h"

namespace tenon {
namespace {

OperatorInfo::Form form_of(const Operator& op) {
  using enum OperatorInfo::Form;
  if (op.compute != nullptr) {
    return host;
  }
  if (op.formula != nullptr) {
    return elementwise;
  }
  if (op.lower != nullptr) {
    return primitives;
  }
  return op.reads_only_shapes ? planned : expanded;
}

}  // namespace

std::vector<OperatorInfo> supported_operators() {
  std::vector<OperatorInfo> infos;
  for (const Operator* op : all_operators()) {
    const size_t dot = op->name.rfind('.');
    const bool has_domain = dot != std::string_view::npos;
    if (!op->internal) {
      infos.push_back({std::string(has_domain ? op->name.substr(0, dot) : "ai.onnx"),
                       std::string(op->name.substr(has_domain ? dot + 1 : 0)), form_of(*op),
                       op->gradient != nullptr || op->formula != nullptr});
    }
  }
  return infos;
}

}  // namespace tenon
