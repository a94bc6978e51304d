#pragma once

// Elementwise and Copy operations, which share launches of maps.cuh.

#include "cuda/jit/program_source.h"

namespace tenon::cuda {

/// How many of a region's operations, from `first` on, are maps that can run side by side.
size_t count_independent_maps(const Region& region, size_t first);

/// One step for such maps.
Step prepare_maps(const Gpu& gpu, std::span<const Operation* const> operations);

std::string maps_source(std::span<const Formula> formulas);

}  // namespace tenon::cuda
