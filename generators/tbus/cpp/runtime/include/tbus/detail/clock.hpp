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

inline Clock::duration toDuration(double seconds) {
    return std::chrono::duration_cast<Clock::duration>(std::chrono::duration<double>(seconds));
}

inline Time after(Time start, double seconds) {
    return seconds > 1e9 ? kNever : start + toDuration(seconds);
}

// Whether `holds` became true by the deadline. Some standard libraries overflow if they are given
// kNever.
template <class Predicate>
bool waitUntil(std::condition_variable& changed, Lock& lock, Time deadline, Predicate holds) {
    if (deadline != kNever) return changed.wait_until(lock, deadline, holds);
    changed.wait(lock, holds);
    return true;
}

}  // namespace tbus::detail
