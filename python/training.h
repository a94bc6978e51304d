#pragma once

#include <nanobind/nanobind.h>

namespace tenon {

void bind_training(nanobind::module_& module);

}  // namespace tenon
