// RETCP-14: the retransmission timeout as a function of a frame's size. Times are in seconds.
#pragma once

#include <algorithm>
#include <cmath>

#include "constants.hpp"

namespace tbus::detail::resilient {

inline double inSeconds(std::chrono::duration<double> span) { return span.count(); }

// Fits round trips to a line: a smoothed point on it, its slope, and their deviations.
class Estimator {
public:
    double timeoutFor(double size) const {
        if (size_ <= 0) return inSeconds(kInitialRtoTime);
        const double margin = std::max(inSeconds(kClockGranularityTime), kRtoK * rttDeviation_);
        const double usual = bounded(rtt_ + margin), distance = size - size_;
        const double scaled = usual + distance * slope_ + std::abs(distance) * slopeDeviation_;
        return bounded(distance < 0 ? std::min(scaled, usual) : scaled);
    }

    void measure(double size, double seconds) {
        if (size_ <= 0) {
            size_ = size;
            rtt_ = seconds;
            rttDeviation_ = seconds / 2;
            slope_ = seconds / size;
            slopeDeviation_ = slope_ / 2;
            return;
        }
        const double distance = size - size_;
        if (std::abs(distance) > 0) {
            const double steepest = rtt_ / size_ + slopeDeviation_;
            const double slope = std::clamp((seconds - rtt_) / distance, 0.0, steepest);
            slopeDeviation_ += kRtoBeta * (std::abs(slope_ - slope) - slopeDeviation_);
            slope_ += kRtoAlpha * (slope - slope_);
        }
        const double atUsualSize = std::max(0.0, seconds - distance * slope_);
        rttDeviation_ += kRtoBeta * (std::abs(rtt_ - atUsualSize) - rttDeviation_);
        rtt_ += kRtoAlpha * (atUsualSize - rtt_);
        size_ += kRtoAlpha * distance;
        rtt_ = std::max(0.0, rtt_ + kRtoAlpha * distance * slope_);
    }

private:
    static double bounded(double seconds) {
        return std::clamp(seconds, inSeconds(kMinRtoTime), inSeconds(kMaxRtoTime));
    }

    double size_ = 0;  // until the first measurement
    double rtt_ = 0, rttDeviation_ = 0, slope_ = 0, slopeDeviation_ = 0;
};

}  // namespace tbus::detail::resilient
