#pragma once

// All of Tenon's C++ API.

#include <string_view>

#include "tenon/adapter.h"
#include "tenon/backprop.h"
#include "tenon/binding.h"
#include "tenon/convert.h"
#include "tenon/custom_operator.h"
#include "tenon/datum.h"
#include "tenon/devices.h"
#include "tenon/element_type.h"
#include "tenon/error.h"
#include "tenon/inputs.h"
#include "tenon/inspection.h"
#include "tenon/npy.h"
#include "tenon/operators.h"
#include "tenon/profile.h"
#include "tenon/reports.h"
#include "tenon/session.h"
#include "tenon/tensor.h"
#include "tenon/trainer.h"

namespace tenon {

/// The library's version, as in "0.1.0".
TENON_API std::string_view version();

}  // namespace tenon
