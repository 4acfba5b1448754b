// When to give up on a link, and when to try it again. No I/O, and time is passed in.
#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>

#include "clock.hpp"
#include "constants.hpp"

namespace tbus::detail {

// CLI-1, CLI-2: a deadline counts the time in which no bytes have moved.
class Progress {
public:
    static constexpr std::chrono::milliseconds kSampleGap{250};

    // For a wait that began at `since`.
    Time deadline(Time since) const {
        return std::max({since, moved_, ponged_}) + kClientReplyTime;
    }

    // A broker that answers only pings has nothing ahead of a SUBACK or UNSUBACK.
    Time ackDeadline(Time since) const { return std::max(since, moved_) + kClientReplyTime; }

    // Bytes have moved, or it is our own fault that none have.
    void moved(Time now) { moved_ = now; }
    void ponged(Time now) { ponged_ = now; }

    // The bytes that the broker's machine has acknowledged, and all that there are to send.
    // That of a frozen broker goes on acknowledging at once, so only a backlog counts.
    void sample(Time now, std::uint64_t acknowledged, std::uint64_t total) {
        const bool wasBehind = std::exchange(isBehind_, total_ > acknowledged + kPingsInFlight);
        if (acknowledged > acknowledged_ && (wasBehind || isBehind_)) moved_ = now;
        acknowledged_ = acknowledged;
        total_ = total;
        sampled_ = now;
    }

    bool isSampleDue(Time now) const { return now >= sampled_ + kSampleGap; }
    Time nextSample() const { return total_ > acknowledged_ ? sampled_ + kSampleGap : kNever; }

    void forgetSocket() {
        acknowledged_ = total_ = 0;
        isBehind_ = false;
    }

private:
    static constexpr std::uint64_t kPingsInFlight = 128;  // bytes, with those of TLS

    Time moved_;
    Time ponged_;
    Time sampled_;
    std::uint64_t acknowledged_ = 0;
    std::uint64_t total_ = 0;
    bool isBehind_ = false;
};

// CLI-8. `chance` is from 0 to 1.
inline Clock::duration redialPause(Clock::duration outage, double chance) {
    const auto share = std::chrono::duration_cast<Clock::duration>(outage * kRedialOutageShare);
    const auto pause = std::clamp<Clock::duration>(share, kRedialShortestTime, kRedialLongestTime);
    return std::chrono::duration_cast<Clock::duration>(pause * ((1 + chance) / 2));
}

// CLI-8: by then every subscriber that lost the same broker is back.
inline Clock::duration holdTime(Clock::duration outage) {
    const auto share = std::chrono::duration_cast<Clock::duration>(outage * kHoldOutageShare);
    return std::min<Clock::duration>(kHoldShortestTime + share, kHoldLongestTime);
}

}  // namespace tbus::detail
