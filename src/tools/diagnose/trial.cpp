#include "tools/diagnose/comparison.h"
#include "tools/diagnose/watched_run.h"

namespace tenon {

NamedData inputs_for(const Trial& trial, const std::vector<ValueInfo>& inputs) {
  NamedData data = with_half_inputs(inputs, trial.inputs);
  make_up_inputs(inputs, trial.sizes, data);
  return data;
}

std::map<std::string, std::string> describe_each(const NamedData& data) {
  std::map<std::string, std::string> descriptions;
  for (const auto& [name, datum] : data) {
    descriptions[name] = datum.description();
  }
  return descriptions;
}

}  // namespace tenon
