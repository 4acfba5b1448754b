// What the thread of a Connection does.
#pragma once

#include "connection_dialing.hpp"

namespace tbus::detail {

inline void Connection::run() {
    Lock lock(mutex_);
    while (!isOffline()) {
        try {
            runOnce(lock);
        } catch (const MalformedPacket& error) {
            const auto why = failure<ProtocolError>(
                broker() + " sent a packet that makes no sense (" + error.what() +
                "); if it speaks another dialect, `tbus-conform --detect-dialect` finds which");
            fail(why, wasOnline_ || plan_.isReferred());
        } catch (const ClosedByBroker& error) {
            failOn(error, hasBacklog() ? Ending::Broken : Ending::Clean);
        } catch (const std::exception& error) {
            failOn(error, Ending::Broken);
        }
    }
}

// One pass of the event loop. It ends with a read, so that the next pass does not time out on an
// answer that is already in the socket.
inline void Connection::runOnce(Lock& lock) {
    if (abandoned_)
        return fail(failure<Disconnected>("disconnected before " + broker() + " was back"));
    const Time now = Clock::now();
    measure(now);
    if (now >= deadline_) return passDeadline(lock);
    if (now >= silenceDeadline()) return giveUp();
    const Phase phase = phase_;
    const Time timer = onTime(now);
    if (phase_ != phase) return;
    wakeAt_ = std::min({deadline_, timer, progress_.nextSample(), now + kLongestSleep});
    if (isOnline()) {
        if (now >= holdEnd_) {
            holdEnd_ = kNever;
            outbox_.release(now);
            changed_.notify_all();
            return;
        }
        wakeAt_ = std::min({wakeAt_, holdEnd_, ping(now)});
    }
    isReading_ = !isOnline() || !isCongested();
    const Time due = stream_.isEstablished() ? outbox_.due() : kNever;
    const bool writing = phase_ == Phase::Connecting || stream_.hasUnsent() || due <= now;
    wakeAt_ = std::max(now, std::min({wakeAt_, silenceDeadline(), writing ? kNever : due}));
    writeRequested_ = hasUnsent();

    const int socket = stream_.number(), full = memory_.full();
    const int wanted = (isReading_ ? POLLIN : 0) | (writing && full < 0 ? POLLOUT : 0);
    const auto sleep = std::chrono::ceil<std::chrono::milliseconds>(wakeAt_ - now);
    lock.unlock();
    const int events = waker_.wait(socket, wanted, full, sleep);
    lock.lock();

    if (phase_ == Phase::Connecting) return events ? sendConnect() : void();
    // Reading comes first, because a DISCONNECT explains a write that would fail.
    if (events & ~POLLOUT) read();
    if (phase_ >= Phase::Handshake) writeOrReadWhyNot();
    if (phase_ == Phase::Flushing && !hasUnsent()) {
        // Closing a socket with unread input resets it, and the broker could lose our last packets.
        stream_.finishWriting();
        enter(Phase::Lingering, Clock::now() + kLingerTime);
    }
}

inline void Connection::measure(Time now) {
    measured_ = now;
    if (phase_ < Phase::Handshake) return;
    // The broker is not to blame for time in which we did not read, or did not run.
    if (!isReading_ || now - kLongestDelay > wakeAt_) progress_.moved(now);
    if (!progress_.isSampleDue(now)) return;
    const std::uint64_t written = stream_.bytesWritten();
    const auto inTransit = std::min<std::uint64_t>(written, stream_.bytesInTransit());
    progress_.sample(now, written - inTransit, written + outbox_.sendable());
}

inline Time Connection::silenceDeadline() const {
    if (phase_ < Phase::Handshake) return kNever;
    const Time since = isOnline() ? unansweredPing_ : entered_;
    return since == kNever ? kNever : progress_.deadline(since);
}

inline void Connection::passDeadline(Lock& lock) {
    if (phase_ == Phase::BackingOff) return dial(lock);
    // With messages unconfirmed, keep waiting: only the broker's close shows that it has read them.
    if (phase_ != Phase::Lingering || (outbox_.unconfirmed() == 0 && !hasBacklog()))
        return giveUp();
    deadline_ = kNever;
}

inline void Connection::giveUp() {
    if (isOnline()) {
        plan_.noteSilent();
        return fail(failure<Disconnected>(broker() + " has stopped answering pings"));
    }
    fail(failure<TimedOut>(broker() + (isClosing() ? " has stopped taking messages"
                                                   : " did not answer in time")));  // CLI-1
}

// Whether any bytes came.
inline bool Connection::read() {
    const std::uint64_t before = stream_.bytesRead();
    unsigned char* const room = inbox_.room();
    const std::size_t count = stream_.readSome(room, Inbox::kReadSize);
    const bool anyCame = stream_.bytesRead() > before;
    pongBytes_ = 0;
    receiveBytes(room, count);
    stream_.checkNotEnded();
    if (!anyCame) return false;
    if (pongBytes_ > 0 && pongBytes_ >= count && !hasBacklog()) {
        progress_.ponged(Clock::now());
    } else {
        progress_.moved(Clock::now());
    }
    return true;
}

// They are in the room of the inbox.
inline void Connection::receiveBytes(const unsigned char*, std::size_t count) {
    inbox_.filled(count);
    const auto decode = [this](auto data, auto size) { return errorReplies_.decode(data, size); };
    // fail() empties the inbox, which ends the loop.
    while (std::optional<wire::Packet> packet = inbox_.next(decode)) receive(*packet);
}

inline void Connection::receive(wire::Packet& packet) {
    if (auto* bulk = std::get_if<wire::Bulk>(&packet)) {
        for (wire::Packet& inner : bulk->packets) {
            if (phase_ >= Phase::Handshake) receive(inner);
        }
    } else if (const auto* last = std::get_if<wire::Disconnect>(&packet)) {
        receiveDisconnect(*last);
    } else if (phase_ == Phase::Handshake) {
        const auto* connack = std::get_if<wire::Connack>(&packet);
        if (!connack) throw MalformedPacket("no CONNACK in the first packet");
        accept(*connack);
    } else if (std::holds_alternative<wire::Pingresp>(packet)) {
        static const std::size_t size = wire::encode(wire::Pingresp()).size();
        pongBytes_ += size;
        unansweredPing_ = kNever;
    } else if (auto* publish = std::get_if<wire::Publish>(&packet);
               publish && !memory_.unwrap(*publish)) {
        changed_.notify_all();
    } else {
        onPacket(packet);
    }
}

inline void Connection::receiveDisconnect(const wire::Disconnect& last) {
    using Codes = wire::extended::DisconnectReason;
    Ending ending = Ending::Broken;
    if (last.reason == Codes::Normal && !hasBacklog()) ending = Ending::Clean;
    if (last.reason == Codes::UnspecifiedError) ending = Ending::Refusal;
    if (last.reason == Codes::NotAuthorized) ending = Ending::Refusal;
    fail(failureFor(last), !credentials_.isFinalDisconnect(last.reason), ending);
}

inline Failure Connection::failureFor(const wire::Disconnect& last) const {
    const auto words = credentials_.redact(last.reasonString);
    const auto why = explain<wire::extended::DisconnectReason>(last.reason, words);
    return failure<Disconnected>(broker() + " ended the connection: " + why, last.reason);
}

inline void Connection::write(Time now) {
    stream_.flush();
    while (outbox_.due() <= now) {
        const auto [data, size] = outbox_.next(now);
        const bool isLarge = memory_.isOn() && outbox_.isAtPublishOver(kSmallestSharedBytes);
        const auto shared = isLarge ? memory_.write(stream_, data, size) : std::nullopt;
        const std::size_t count = shared ? *shared : stream_.writeSome(data, size);
        // New room in a full socket shows progress, even on a system that reports no
        // acknowledgements.
        if (std::exchange(wasSocketFull_, count == 0) && count > 0) progress_.moved(now);
        if (count == 0) return;
        if (outbox_.size() > options_.maxUnsentBytes) changed_.notify_all();
        outbox_.consume(count);
        lastWrite_ = Clock::now();
    }
}

// What the broker sent before it reset the connection can still be read.
inline void Connection::writeOrReadWhyNot() {
    try {
        write(Clock::now());
    } catch (const Disconnected&) {
        while (phase_ >= Phase::Handshake && read()) continue;
        if (phase_ >= Phase::Handshake) throw;
    }
}

// CLI-2: sends a ping if one is due. Returns when the next one is.
inline Time Connection::ping(Time now) {
    if (now >= nextPing_) {
        unansweredPing_ = std::min(unansweredPing_, now);
        nextPing_ = now + pingInterval();
        sendPing();
    }
    return nextPing_;
}

inline void Connection::failOn(const std::exception& error, Ending ending) {
    if (tls_ && phase_ == Phase::Handshake) return failTls();
    const char* what = phase_ >= Phase::Online ? "lost the connection" : "cannot connect";
    fail(failure<Disconnected>(what + (" to " + broker()) + ": " + error.what()), true, ending);
}

inline void Connection::failTls() {
    const auto why =
        failure<TlsError>("no TLS connection to " + broker() + ": " + stream_.whyUnanswered());
    // A broker that only closed the connection may be restarting, so try again. So too after a
    // redirect, since the first broker may still accept us.
    const bool retry = !stream_.hasTlsFault() || plan_.isReferred();
    if (wasOnline_ && !abandoned_) onRetryRefused(why);
    fail(why, retry);
}

inline void Connection::failWithoutRetry(const Failure& why) {
    if (wasOnline_ && !abandoned_) onRetryRefused(why);
    fail(why, false);
}

// Ends this attempt or connection, and decides what comes next.
inline void Connection::fail(Failure why, bool retry, Ending ending) {
    const Time now = Clock::now();
    const bool lost = isOnline();
    const bool asked = isClosing() || abandoned_;
    if (phase_ == Phase::Flushing) whyUnsent_ = why;
    // If the connection is lost while messages are still held back, the same outage goes on,
    // because other clients may not have reconnected yet.
    if (lost && holdEnd_ == kNever) outageStart_ = now;
    if (phase_ == Phase::Lingering && ending == Ending::Clean) outbox_.confirm(outbox_.mark());
    const std::uint64_t unconfirmed = outbox_.unconfirmed();
    Loss loss{why, ending, unconfirmed, outbox_.interrupt()};
    stream_ = Stream();
    memory_ = SharedMemory();
    inbox_ = Inbox();
    progress_.forgetSocket();
    unansweredPing_ = holdEnd_ = kNever;
    wasSocketFull_ = false;
    onSocketClosed();
    whyOffline_ = lost ? why : plan_.noteFailure(why);
    if (asked) whyOffline_ = failure<Disconnected>("the client has disconnected");
    if (whyEnding_) whyOffline_ = whyEnding_;
    if (lost) onLost(why);
    if (!retry) plan_.ruleOut();

    if (const Time next = asked ? kNever : nextAttempt(now); next != kNever) {
        const bool isFirstRetry = !wasOnline_ && plan_.isFirstRound() && next > now;
        if (isFirstRetry) onFirstRetry(whyOffline_);
        enter(Phase::BackingOff, next);
    } else {
        addressesLeft_.clear();
        outbox_.abandon(loss.messages);
        enter(Phase::Offline);
        onOffline(whyOffline_);
    }
    if (options_.reconnect) loss.count = loss.messages.size();
    if (loss.count > 0) onUnconfirmed(std::move(loss));
}

inline void Connection::enter(Phase phase, Time deadline) {
    phase_ = phase;
    entered_ = Clock::now();
    deadline_ = deadline;
    changed_.notify_all();
}

}  // namespace tbus::detail
