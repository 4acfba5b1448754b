// The clock of every timer.
#pragma once

#include <chrono>
#include <condition_variable>
#include <mutex>

namespace tbus::detail {

using Clock = std::chrono::steady_clock;
using Time = Clock::time_point;
using Lock = std::unique_lock<std::mutex>;

inline constexpr Time kNever = Time::max();

// Whether `holds` did by the deadline. Some libraries overflow on kNever.
template <class Predicate>
bool waitUntil(std::condition_variable& changed, Lock& lock, Time deadline, Predicate holds) {
    if (deadline != kNever) return changed.wait_until(lock, deadline, holds);
    changed.wait(lock, holds);
    return true;
}

}  // namespace tbus::detail
