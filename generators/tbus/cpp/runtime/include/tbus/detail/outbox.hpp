// The bytes on their way to the broker. No I/O, and time is passed in.
//
// A packet is queued, then written, and at last confirmed by the answer to a flush (CLI-7). When
// the connection is lost, what was written may or may not have arrived, and is not sent again. Each
// PUBLISH that was only queued is held for the next connection, and so are new ones (CLI-8).
#pragma once

#include <deque>
#include <list>
#include <map>

#include "../codec.hpp"
#include "../options.hpp"
#include "clock.hpp"
#include "constants.hpp"

namespace tbus::detail {

enum class Publication { Message, Request, Response };

inline UnconfirmedMessage described(wire::Publish packet) {
    return {std::move(*packet.topic), std::move(packet.payload), packet.priority,
            packet.timeout.value_or(0)};
}

// Keeps packets in order. Only PUBLISH goes into a BULK, because a broker may refuse the rest.
class Outbox {
public:
    // With `keepsWritten`, interrupt() can give the unconfirmed messages themselves.
    Outbox(Bulking bulking, bool keepsWritten) : bulking_(bulking), keepsWritten_(keepsWritten) {}

    std::size_t size() const { return sendable() + heldBytes_; }
    std::size_t sendable() const { return queuedBytes_ + ready_.data.size() - written_; }
    bool holdsMessages() const { return heldMessages_ > 0; }

    // How many messages have been queued, for confirm() once a flush behind them is answered.
    std::uint64_t mark() const { return messages_; }
    std::uint64_t unconfirmed() const { return messages_ - confirmed_; }

    void confirm(std::uint64_t upTo) {
        confirmed_ = std::max(confirmed_, upTo);
        for (; !kept_.empty() && kept_.front().mark <= upTo; kept_.pop_front()) {
            keptBytes_ -= kept_.front().data.size();
        }
    }

    // Whether publishing should wait for a confirmation, so that the copies stay within bounds.
    bool keepsTooMuch() const { return keptBytes_ > kMostKeptBytes; }

    void add(Bytes packet) { append({std::move(packet), 0, 0, Time()}); }

    void addFirst(Bytes packet) {
        queuedBytes_ += packet.size();
        queue_.push_front({std::move(packet), 0, 0, Time()});
    }

    // `id` is that of a request.
    void addPublish(Bytes packet, Publication kind, std::uint16_t id, Time now) {
        if (mustHold(kind)) return hold({std::move(packet), kind, id});
        messages_ += kind == Publication::Message;
        const Time due = opensWindow(now) ? now + kBulkWindowTime : Time();
        Batch* last = queue_.empty() ? nullptr : &queue_.back();
        if (!last || last->publishes == 0 || last->data.size() + packet.size() > batchBytes_) {
            return append({std::move(packet), 1, messages_, due});
        }
        last->data.insert(last->data.end(), packet.begin(), packet.end());
        last->publishes += 1;
        last->mark = messages_;
        queuedBytes_ += packet.size();
    }

    // The time from which there is something to write.
    Time due() const {
        if (written_ < ready_.data.size() || queue_.size() > 1) return Time();
        return queue_.empty() ? kNever : queue_.front().due;
    }

    // The bytes to write next. Call consume() with the number that were written.
    std::pair<const unsigned char*, std::size_t> next(Time now) {
        if (written_ == ready_.data.size()) refill(now);
        return {ready_.data.data() + written_, ready_.data.size() - written_};
    }

    // Whether those bytes are a whole PUBLISH of more than `size` bytes.
    bool isAtPublishOver(std::size_t size) const {
        return written_ == 0 && ready_.publishes == 1 && ready_.data.size() > size;
    }

    void consume(std::size_t count) { written_ += count; }

    // The connection is lost. This holds back all that is queued, and returns the messages that may
    // have been lost. They include one that was partly written, since the broker may have refused
    // it.
    std::vector<UnconfirmedMessage> interrupt() {
        std::vector<UnconfirmedMessage> inDoubt;
        const std::list<Held> newer = takeHeld(Gate::Closed);
        for (const Batch& batch : kept_) unpack(batch, batch.data.size(), inDoubt);
        unpack(ready_, written_, inDoubt);
        for (const Batch& batch : queue_) unpack(batch, 0, inDoubt);
        for (const Held& each : newer) hold(each);
        kept_.clear();
        queue_.clear();
        ready_ = {};
        queuedBytes_ = written_ = keptBytes_ = 0;
        confirmed_ = messages_;
        return inDoubt;
    }

    // The client has reconnected. Messages are still held back, and so are the requests behind
    // them.
    void resume(Time now) { requeue(Gate::HoldingMessages, now); }
    void release(Time now) { requeue(Gate::Open, now); }

    // A request that has ended must not be carried out later.
    void withdraw(std::uint16_t id) {
        const auto entry = heldRequests_.find(id);
        if (entry == heldRequests_.end()) return;
        heldBytes_ -= entry->second->packet.size();
        held_.erase(entry->second);
        heldRequests_.erase(entry);
    }

    std::vector<std::uint16_t> heldRequests() const {
        std::vector<std::uint16_t> ids;
        for (const auto& entry : heldRequests_) ids.push_back(entry.first);
        return ids;
    }

    // Keeps each BULK within a broker's limit. Removes the held packets that are over it, and
    // returns them.
    std::vector<wire::Publish> limitTo(std::size_t maxPacket) {
        batchBytes_ = std::min(kBatchBytes, maxPacket - std::min(maxPacket, wire::kLongestHeader));
        std::vector<wire::Publish> oversize;
        for (Held& each : takeHeld(gate_)) {
            if (each.packet.size() <= maxPacket) {
                hold(std::move(each));
            } else {
                oversize.push_back(std::get<wire::Publish>(wire::decode(each.packet)));
            }
        }
        return oversize;
    }

    // After interrupt(), when no connection will follow: adds the held messages to `lost`.
    void abandon(std::vector<UnconfirmedMessage>& lost) {
        for (const Held& each : takeHeld(Gate::Open)) {
            if (each.kind != Publication::Message) continue;
            lost.push_back(described(std::get<wire::Publish>(wire::decode(each.packet))));
        }
    }

private:
    // Large enough that the cost of a write call does not matter, and small enough not to delay a
    // ping.
    static constexpr std::size_t kBatchBytes = 64 << 10;
    static_assert(kBatchBytes + wire::kLongestHeader <= kGuaranteedPacketBytes);  // WIRE-3
    static constexpr std::size_t kMostKeptBytes = std::size_t{64} << 20;

    enum class Gate { Open, HoldingMessages, Closed };

    // PUBLISH packets back to back, or one other packet.
    struct Batch {
        Bytes data;
        std::size_t publishes = 0;
        std::uint64_t mark = 0;
        Time due{};
        std::size_t start = 0;  // behind the header of a BULK
    };

    struct Held {
        Bytes packet;
        Publication kind;
        std::uint16_t id;
    };

    bool mustHold(Publication kind) const {
        if (gate_ != Gate::HoldingMessages) return gate_ == Gate::Closed;
        return kind == Publication::Message || (kind == Publication::Request && holdsMessages());
    }

    void hold(Held each) {
        // A request that has ended may still be held under the same id.
        if (each.kind == Publication::Request) withdraw(each.id);
        heldBytes_ += each.packet.size();
        heldMessages_ += each.kind == Publication::Message;
        const auto place = held_.insert(held_.end(), std::move(each));
        if (place->kind == Publication::Request) heldRequests_[place->id] = place;
    }

    std::list<Held> takeHeld(Gate gate) {
        gate_ = gate;
        heldBytes_ = heldMessages_ = 0;
        heldRequests_.clear();
        return std::exchange(held_, {});
    }

    void requeue(Gate gate, Time now) {
        for (Held& each : takeHeld(gate))
            addPublish(std::move(each.packet), each.kind, each.id, now);
    }

    void unpack(const Batch& batch, std::size_t written, std::vector<UnconfirmedMessage>& inDoubt) {
        if (batch.publishes == 0 || !keepsWritten_) return;
        for (std::size_t at = batch.start, size = 0; at < batch.data.size(); at += size) {
            const unsigned char* first = batch.data.data() + at;
            size = wire::packetSize(first, batch.data.size() - at);
            auto packet = std::get<wire::Publish>(wire::decode(first, size));
            const Publication kind = packet.request    ? Publication::Request
                                     : packet.response ? Publication::Response
                                                       : Publication::Message;
            if (at >= written) {
                hold({Bytes(first, first + size), kind, packet.packetId.value_or(0)});
            } else if (kind == Publication::Message) {
                inDoubt.push_back(described(std::move(packet)));
            }
        }
    }

    void append(Batch batch) {
        queuedBytes_ += batch.data.size();
        queue_.push_back(std::move(batch));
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
        const std::uint64_t keptUpTo = kept_.empty() ? confirmed_ : kept_.back().mark;
        if (keepsWritten_ && ready_.mark > keptUpTo) {
            keptBytes_ += ready_.data.size();
            kept_.push_back(std::move(ready_));
        }
        ready_ = {};
        written_ = 0;
        if (due() > now) return;
        ready_ = std::move(queue_.front());
        queue_.pop_front();
        queuedBytes_ -= ready_.data.size();
        if (ready_.publishes < 2 || bulking_ == Bulking::Off) return;
        const Bytes packets = std::exchange(ready_.data, wire::encloseBulk(ready_.data));
        ready_.start = ready_.data.size() - packets.size();
    }

    const Bulking bulking_;
    const bool keepsWritten_;
    std::size_t batchBytes_ = kBatchBytes;
    std::deque<Time> recent_;

    Gate gate_ = Gate::Open;
    std::list<Held> held_;
    std::map<std::uint16_t, std::list<Held>::iterator> heldRequests_;
    std::size_t heldBytes_ = 0;
    std::size_t heldMessages_ = 0;

    std::deque<Batch> queue_;
    std::size_t queuedBytes_ = 0;
    Batch ready_;
    std::size_t written_ = 0;

    std::deque<Batch> kept_;
    std::size_t keptBytes_ = 0;
    std::uint64_t messages_ = 0;
    std::uint64_t confirmed_ = 0;
};

}  // namespace tbus::detail
