// The clock of every timer.
#pragma once

#include <chrono>

namespace tbus::detail {

using Clock = std::chrono::steady_clock;
using Time = Clock::time_point;

inline constexpr Time kNever = Time::max();

}  // namespace tbus::detail
