#pragma once

#include <nanobind/nanobind.h>

#include <cstdint>

namespace tenon {

/// Python has addresses as integers.
void* pointer_from(std::uintptr_t address);

void bind_binding(nanobind::module_& module);

}  // namespace tenon
