#pragma once

#include "cuda/driver/libraries.h"
#include "device/device.h"

namespace tenon::cuda {

extern const Backend backend;

}  // namespace tenon::cuda
