#pragma once

// What steps_run() reports.

#include <cstdint>

namespace tenon {

inline thread_local std::int64_t steps_on_device = 0;
inline thread_local std::int64_t steps_on_host = 0;

}  // namespace tenon
