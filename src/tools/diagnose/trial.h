#pragma once

#include "tenon/reports.h"

namespace tenon {

/// Those that the trial gives, and made-up ones for the rest.
NamedData inputs_for(const Trial& trial, const std::vector<ValueInfo>& inputs);

/// Each one's type and shape.
std::map<std::string, std::string> describe_each(const NamedData& data);

}  // namespace tenon
