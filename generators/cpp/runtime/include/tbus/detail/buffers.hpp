// The bytes on their way to and from the broker. No I/O, and time is passed in.
#pragma once

#include <algorithm>
#include <deque>

#include "../codec.hpp"
#include "../options.hpp"
#include "clock.hpp"

namespace tbus::detail {

class Inbox {
public:
    static constexpr std::size_t kReadSize = 64 << 10;

    // Room for kReadSize bytes, of which filled() then says how many were used.
    unsigned char* room() {
        if (start_ > 0) {
            std::copy(data_.data() + start_, data_.data() + end_, data_.data());
            end_ -= std::exchange(start_, 0);
        }
        if (data_.size() < end_ + kReadSize) data_.resize(end_ + kReadSize);
        return data_.data() + end_;
    }

    void filled(std::size_t count) { end_ += count; }

    template <class Decode>
    std::optional<wire::Packet> next(Decode decode) {
        const unsigned char* first = data_.data() + start_;
        const std::size_t size = wire::packetSize(first, end_ - start_);
        if (size == 0) return std::nullopt;
        start_ += size;
        return decode(first, size);
    }

private:
    Bytes data_;
    std::size_t start_ = 0;
    std::size_t end_ = 0;
};

// Keeps packets in order. Only PUBLISH goes into a BULK, because a broker may refuse the rest.
class Outbox {
public:
    explicit Outbox(Bulking bulking) : bulking_(bulking) {}

    std::size_t size() const { return queuedBytes_ + ready_.size() - written_; }

    void add(Bytes packet) { append({std::move(packet), 0, Time()}); }

    void addFirst(Bytes packet) {
        queuedBytes_ += packet.size();
        queue_.push_front({std::move(packet), 0, Time()});
    }

    void addPublish(Bytes packet, Time now) {
        const Time due = opensWindow(now) ? now + kBulkWindowTime : Time();
        Run* last = queue_.empty() ? nullptr : &queue_.back();
        if (!last || last->publishes == 0 || last->data.size() + packet.size() > kRunBytes) {
            return append({std::move(packet), 1, due});
        }
        last->data.insert(last->data.end(), packet.begin(), packet.end());
        last->publishes += 1;
        queuedBytes_ += packet.size();
    }

    // From when there is something to write.
    Time due() const {
        if (written_ < ready_.size() || queue_.size() > 1) return Time();
        return queue_.empty() ? kNever : queue_.front().due;
    }

    // The bytes to write next, of which consume() then says how many were.
    std::pair<const unsigned char*, std::size_t> next(Time now) {
        if (written_ == ready_.size()) refill(now);
        return {ready_.data() + written_, ready_.size() - written_};
    }

    void consume(std::size_t count) { written_ += count; }

private:
    // Large enough to make a write's cost vanish, and small enough not to keep a ping waiting.
    static constexpr std::size_t kRunBytes = 64 << 10;
    static_assert(kRunBytes + 1 + kVarintBytes <= kGuaranteedPacketBytes);  // WIRE-3

    // PUBLISH packets back to back, or one other packet.
    struct Run {
        Bytes data;
        std::size_t publishes;
        Time due;
    };

    void append(Run run) {
        queuedBytes_ += run.data.size();
        queue_.push_back(std::move(run));
    }

    // CLI-6
    bool opensWindow(Time now) {
        if (bulking_ != Bulking::Window) return false;
        recent_.push_back(now);
        if (recent_.size() <= kBulkGapCount) return false;
        const auto span = now - recent_.front();
        recent_.pop_front();
        return span < kBulkGapTime * kBulkGapCount;
    }

    void refill(Time now) {
        ready_.clear();
        written_ = 0;
        if (due() > now) return;
        Run run = std::move(queue_.front());
        queue_.pop_front();
        queuedBytes_ -= run.data.size();
        if (run.publishes < 2 || bulking_ == Bulking::Off) {
            ready_ = std::move(run.data);
            return;
        }
        Writer bulk;
        bulk.byte(wire::encode(wire::Bulk()).front());
        bulk.varint(run.data.size(), "BULK");
        bulk.bytes(run.data);
        ready_ = bulk.take();
    }

    Bulking bulking_;
    std::deque<Run> queue_;
    std::size_t queuedBytes_ = 0;
    Bytes ready_;
    std::size_t written_ = 0;
    std::deque<Time> recent_;
};

}  // namespace tbus::detail
