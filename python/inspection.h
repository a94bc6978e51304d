#pragma once

#include <nanobind/nanobind.h>

namespace tenon {

void bind_inspection(nanobind::module_& module);

}  // namespace tenon
