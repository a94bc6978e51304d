#pragma once

#include <nanobind/nanobind.h>

namespace tenon {

void bind_tools(nanobind::module_& module);

}  // namespace tenon
