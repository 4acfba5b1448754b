// One end of a ReTCP session: frames and the time go in, and bytes come out. Numbers here do not
// wrap; only those on the wire do.
//
// Its changes join the store's next commit, which must follow save() and come before the output is
// written. So whatever the caller stores for a payload from take() is committed together with the
// number that acknowledges the payload.
#pragma once

#include <deque>

#include "../../detail/clock.hpp"
#include "../../retcp_codec.hpp"
#include "store.hpp"
#include "timer.hpp"

namespace tbus::detail::resilient {

inline constexpr std::int64_t kSessionRow = 1;  // a client's file has one session

// The link must close. The session stays.
struct LinkFault : Disconnected { using Disconnected::Disconnected; };

class Frames {
public:
    // A new session.
    Frames(StoreFile& store, std::uint16_t first) : store_(store) {
        const std::int64_t last = first - 1;
        numbers_ = saved_ = {last, last, last};
        transmitted_ = last;
        store_.put("sessions", {kSessionRow, Bytes(), last, last, last, false, 0, {}, {}, last});
    }

    // A stored one, from its row.
    Frames(StoreFile& store, const Row& row) : store_(store), isClosing_(row[5].number()) {
        numbers_ = saved_ = {row[2].number(), row[3].number(), row[4].number()};
        transmitted_ = row[9].number();
        if (row[9].isNull()) saveTransmitted();  // it was killed with a link
        for (const Row& frame : store_.rows("frames", "ORDER BY number")) {
            backlog_ += unacknowledged_.emplace_back(frame[2].bytes()).size() + kRowBytes;
        }
    }

    bool isClosing() const { return isClosing_; }  // it takes no more to send
    bool isOver() const { return isOver_; }
    bool isPeerClosing() const { return link_.isPeerClosing; }
    std::size_t backlog() const { return backlog_; }  // bytes that are not acknowledged
    const std::deque<Bytes>& unacknowledged() const { return unacknowledged_; }
    std::uint16_t ackNumber() const { return wrapped(numbers_.received); }
    Time deadline() const { return link_.deadline; }
    bool hasInput() const { return link_.held.count(numbers_.received + 1); }

    bool hasRoom(std::size_t largestFrame) const {
        return link_.heldBytes < kHeldBytes + largestFrame || !hasInput();
    }

    // RETCP-5: by how many frames a resuming peer is ahead of this store or, if negative, behind. A
    // store that was restored from an older copy reuses the numbers of the frames that it lost, so
    // the peer can only have frames that were really transmitted.
    std::int64_t resumeGap(std::uint16_t ackNumber) const {
        const std::int64_t count = ahead(ackNumber, numbers_.acked);
        if (count >= kSequenceModulus / 2) return count - kSequenceModulus;
        return count == 0 ? 0 : std::max<std::int64_t>(0, numbers_.acked + count - transmitted_);
    }

    void attach(std::size_t window, std::optional<std::uint16_t> ackNumber, Time now) {
        if (ackNumber) acknowledge(*ackNumber, now);
        link_.window = window;
        store_.update("sessions", kSessionRow, "reach", {});
    }

    void detach() {
        if (link_.window > 0) saveTransmitted();
        link_ = {};
    }

    // A secret payload stays off the disk. While it is unacknowledged, the session is not resumed.
    void send(Bytes payload, bool isSecret = false) {
        store_.put("frames", {kSessionRow, ++numbers_.sent, isSecret ? Bytes() : payload});
        backlog_ += unacknowledged_.emplace_back(std::move(payload)).size() + kRowBytes;
    }

    // Only for a frame that the peer can never have taken, before a link carries it.
    Bytes replace(std::size_t place, Bytes payload) {
        const std::int64_t number = numbers_.acked + 1 + static_cast<std::int64_t>(place);
        store_.put("frames", {kSessionRow, number, payload});
        backlog_ = backlog_ + payload.size() - unacknowledged_[place].size();
        return std::exchange(unacknowledged_[place], std::move(payload));
    }

    // A keep-alive which, unlike a ping, needs no place in the window.
    void repeatAck() { link_.isAckDue = true; }

    // Bytes have come. While a frame is slow to arrive, our ACK is repeated.
    void noteBytes(Time now, bool isUnfinished) {
        link_.hasReceived = true;
        if (now >= link_.nextProgressAck) repeatAck();
        if (!isUnfinished || now >= link_.nextProgressAck) link_.nextProgressAck = kNever;
        if (isUnfinished) link_.nextProgressAck = std::min(link_.nextProgressAck, after(now, 1));
    }

    void receive(retcp::Packet& frame, Time now) {
        if (auto* data = std::get_if<retcp::Data>(&frame)) {
            if (data->ackNumber) acknowledge(*data->ackNumber, now);
            hold(ahead(data->sequence, numbers_.received), std::move(data->payload));
        } else if (const auto* ack = std::get_if<retcp::Ack>(&frame)) {
            acknowledge(ack->ackNumber, now);
        } else if (const auto* last = std::get_if<retcp::Disconn>(&frame); !last) {
            throw LinkFault("a second CONN");
        } else if (last->ack && !link_.hasSentDisconn) {
            throw LinkFault("an answer to a DISCONN that was not sent");
        } else {
            (last->ack ? isOver_ : link_.isPeerClosing) = true;
        }
    }

    // The next payload in order. Requires hasInput().
    Bytes take() {
        Bytes payload = std::move(link_.held.extract(++numbers_.received).mapped());
        link_.heldBytes -= payload.size();
        repeatAck();
        return payload;
    }

    // RETCP-7: begins the orderly end, or agrees to the peer's.
    void close() {
        isClosing_ = true;
        store_.update("sessions", kSessionRow, "closing", true);
    }

    void save() {
        const auto [sent, acked, received] = numbers_;
        if (sent != saved_.sent) store_.update("sessions", kSessionRow, "sent", sent);
        if (received != saved_.received) {
            store_.update("sessions", kSessionRow, "received", received);
        }
        // To forget an acknowledgement is harmless: the peer repeats it when it resumes.
        if (acked != saved_.acked) {
            store_.update("sessions", kSessionRow, "acked", acked, Sync::No);
            store_.write("DELETE FROM frames WHERE number <= ?", {acked}, Sync::No);
        }
        saved_ = numbers_;
    }

    // `isWriteBlocked`: earlier bytes still wait to be written, so a repeat would not help.
    std::vector<retcp::Packet> output(Time now, bool isWriteBlocked) {
        std::vector<retcp::Packet> frames;
        if (std::exchange(link_.isAckDue, false)) frames.emplace_back(retcp::Ack{ackNumber()});
        if (now >= link_.deadline && expire(now) && !isWriteBlocked) {
            link_.sentAt.front() = kNever;
            frames.emplace_back(dataAt(0));
        }
        const std::size_t most = std::min(link_.window, unacknowledged_.size());  // RETCP-13
        while (link_.sentAt.size() < most && link_.flightBytes < kFlightBytes) {
            frames.emplace_back(dataAt(link_.sentAt.size()));
            link_.flightBytes += unacknowledged_[link_.sentAt.size()].size();
            link_.sentAt.push_back(now);
        }
        if (link_.deadline == kNever) startTimer(now);
        if (!isClosing_ || backlog_ > 0) return frames;
        isOver_ = link_.isPeerClosing;
        if (isOver_ || !link_.hasSentDisconn) frames.emplace_back(retcp::Disconn{isOver_});
        link_.hasSentDisconn = true;
        return frames;
    }

private:
    static constexpr std::size_t kFlightBytes = 1 << 20;  // no more is sent while so much is out
    static constexpr std::size_t kHeldBytes = 4 * kFlightBytes;
    static constexpr std::size_t kRowBytes = 64;  // what a frame counts as, beside its payload
    static constexpr std::size_t kSlowFrameBytes = 128 << 10;  // a larger one may be long under way

    struct Numbers {
        std::int64_t sent, acked, received;
    };

    // What ends with a link.
    struct Link {
        std::size_t window = 0;
        std::map<std::int64_t, Bytes> held;  // payloads that have yet to be taken
        std::size_t heldBytes = 0;
        std::deque<Time> sentAt;  // of each frame in flight; kNever if it was sent twice
        std::size_t flightBytes = 0;
        Time deadline = kNever;
        Time nextProgressAck = kNever;
        unsigned expiries = 0, silentExpiries = 0;
        bool hasReceived = false;  // since the timer started
        bool isAckDue = false, hasSentDisconn = false, isPeerClosing = false;
    };

    static_assert(kSequenceModulus == 1 << 16);
    static std::uint16_t wrapped(std::int64_t number) { return static_cast<std::uint16_t>(number); }
    static std::int64_t ahead(std::uint16_t given, std::int64_t of) { return wrapped(given - of); }

    retcp::Data dataAt(std::size_t place) const {
        retcp::Data data;
        data.sequence = wrapped(numbers_.acked + 1 + static_cast<std::int64_t>(place));
        data.payload = unacknowledged_[place];
        return data;
    }

    void saveTransmitted() {
        transmitted_ = numbers_.sent;
        store_.update("sessions", kSessionRow, "reach", transmitted_, Sync::No);
    }

    void hold(std::int64_t distance, Bytes payload) {
        repeatAck();  // RETCP-9
        if (distance == 0 || distance > kDefaultWindow) return;  // RETCP-10, RETCP-13
        if (distance > 1 && !hasInput() && link_.heldBytes >= kHeldBytes) return;  // RETCP-11
        const std::size_t size = payload.size();
        if (link_.held.emplace(numbers_.received + distance, std::move(payload)).second) {
            link_.heldBytes += size;
        }
    }

    void acknowledge(std::uint16_t ackNumber, Time now) {
        const std::int64_t count = ahead(ackNumber, numbers_.acked);
        if (count == 0 || count >= kSequenceModulus / 2) return;
        if (count > numbers_.sent - numbers_.acked) {
            throw LinkFault("an acknowledgement of a frame that was never sent");
        }
        // Frames behind one that was repeated have waited for it, and measure nothing either.
        if (!link_.sentAt.empty() && link_.sentAt.front() != kNever) {
            estimator_.measure(oldestSize(), inSeconds(now - link_.sentAt.front()));
        }
        for (const auto last = numbers_.acked + count; numbers_.acked < last; ++numbers_.acked) {
            const std::size_t size = unacknowledged_.front().size();
            unacknowledged_.pop_front();
            backlog_ -= size + kRowBytes;
            if (link_.sentAt.empty()) continue;
            link_.sentAt.pop_front();
            link_.flightBytes -= size;
        }
        link_.expiries = link_.silentExpiries = 0;
        startTimer(now);
    }

    // Whether the oldest frame should be sent again.
    bool expire(Time now) {
        link_.expiries = std::min(link_.expiries + 1, kMaxRetransmissions);
        link_.silentExpiries = link_.hasReceived ? 0 : link_.silentExpiries + 1;
        if (link_.silentExpiries >= kMaxRetransmissions) throw LinkFault("no acknowledgement");
        const bool isOnItsWay = link_.hasReceived && oldestSize() > kSlowFrameBytes;
        startTimer(now);
        return !isOnItsWay;
    }

    void startTimer(Time now) {
        link_.deadline = kNever;
        if (link_.sentAt.empty()) return;
        const double seconds = estimator_.timeoutFor(oldestSize()) * (1 << link_.expiries);
        link_.deadline = after(now, std::min(seconds, inSeconds(kMaxRtoTime)));
        link_.hasReceived = false;
    }

    double oldestSize() const { return static_cast<double>(unacknowledged_.front().size()); }

    StoreFile& store_;
    Numbers numbers_, saved_;
    std::int64_t transmitted_;  // without a link: no later frame has been on one
    bool isClosing_ = false;
    bool isOver_ = false;
    std::deque<Bytes> unacknowledged_;
    std::size_t backlog_ = 0;
    Estimator estimator_;
    Link link_;
};

}  // namespace tbus::detail::resilient
