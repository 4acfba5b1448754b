// When to give up on a connection, and when to connect again. No I/O, and time is passed in.
#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>

#include "clock.hpp"
#include "constants.hpp"

namespace tbus::detail {

// CLI-1, CLI-2: tracks when bytes last moved, because only time without progress counts towards a
// deadline.
class Progress {
public:
    static constexpr std::chrono::milliseconds kSampleGap{250};

    // For a wait that began at `since`.
    Time deadline(Time since) const {
        return std::max({since, moved_, ponged_}) + kClientReplyTime;
    }

    // For a SUBACK or UNSUBACK. A PINGRESP is no progress here: if nothing else arrives, the
    // acknowledgement is not stuck behind other traffic.
    Time ackDeadline(Time since) const { return std::max(since, moved_) + kClientReplyTime; }

    // Bytes have moved, or the client itself is the reason that none have.
    void moved(Time now) { moved_ = now; }
    void ponged(Time now) { ponged_ = now; }

    // Takes the number of bytes that the broker's TCP stack has acknowledged, and the number that
    // there are to send. The TCP stack of a frozen broker still acknowledges small writes at once,
    // so acknowledgements count as progress only while there is a backlog.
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

// CLI-8: the pause before the next attempt to connect. `chance` is a random number from 0 to 1.
inline Clock::duration redialPause(Clock::duration outage, double chance) {
    const auto share = std::chrono::duration_cast<Clock::duration>(outage * kRedialOutageShare);
    const auto pause = std::clamp<Clock::duration>(share, kRedialShortestTime, kRedialLongestTime);
    return std::chrono::duration_cast<Clock::duration>(pause * ((1 + chance) / 2));
}

// CLI-8: how long to hold messages back after reconnecting, so that the subscribers that lost the
// same broker have reconnected too.
inline Clock::duration holdTime(Clock::duration outage) {
    const auto share = std::chrono::duration_cast<Clock::duration>(outage * kHoldOutageShare);
    return std::min<Clock::duration>(kHoldShortestTime + share, kHoldLongestTime);
}

}  // namespace tbus::detail
