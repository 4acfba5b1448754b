// What the thread of a Connection does.
#pragma once

#include "connection.hpp"

namespace tbus::detail {

inline void Connection::run() {
    Lock lock(mutex_);
    while (!isOffline()) {
        try {
            turn(lock);
        } catch (const MalformedPacket& error) {
            fail(failure<ProtocolError>(
                broker() + " sent a packet that makes no sense (" + error.what() +
                "); if it speaks another dialect, `tbus-conform --detect-dialect` finds which"));
        } catch (const std::exception& error) {
            if (tls_ && phase_ == Phase::Greeting) {
                failTls();
                continue;
            }
            const char* what = phase_ >= Phase::Online ? "lost the connection" : "cannot connect";
            fail(failure<Disconnected>(what + (" to " + broker()) + ": " + error.what()));
        }
    }
}

inline void Connection::turn(Lock& lock) {
    if (abandoned_) return fail(nullptr);
    const Time now = Clock::now();
    if (now >= deadline_) return passDeadline(lock);
    Time wakeAt = std::min({deadline_, onTime(now), now + kLongestSleep});

    const bool congested = isOnline() && isCongested();
    if (isOnline()) {
        // A PINGRESP cannot be blamed for waiting behind what we do not read.
        if (congested) pingDeadlines_.assign(pingDeadlines_.size(), now + kPingTime);
        wakeAt = std::min(wakeAt, ping(now));
        if (!isOnline()) return;
    }
    const Time due = stream_.isEstablished() ? outbox_.due() : kNever;
    const bool writing = phase_ == Phase::Dialing || stream_.hasUnsent() || due <= now;
    if (!writing) wakeAt = std::min(wakeAt, due);
    writeRequested_ = hasUnsent();

    const int socket = stream_.number();
    lock.unlock();
    const int events = waker_.wait(
        socket, (congested ? 0 : POLLIN) | (writing ? POLLOUT : 0),
        std::chrono::ceil<std::chrono::milliseconds>(std::max(wakeAt, now) - now));
    lock.lock();

    if (phase_ == Phase::Dialing) return events ? greet() : void();
    // Reading comes first, because a DISCONNECT explains a write that would fail.
    if (events & ~POLLOUT) read();
    if (phase_ >= Phase::Greeting) write(Clock::now());
    if (phase_ == Phase::Flushing && !hasUnsent()) {
        // Closing a socket with unread input resets it, and the broker could lose our last packets.
        stream_.finishWriting();
        inTransit_ = stream_.bytesInTransit();
        enter(Phase::Lingering, Clock::now() + kLingerTime);
    }
}

inline void Connection::passDeadline(Lock& lock) {
    if (phase_ == Phase::Pausing) return dial(lock);
    if (phase_ == Phase::Lingering) {
        const int before = std::exchange(inTransit_, stream_.bytesInTransit());
        if (inTransit_ > 0 && inTransit_ < before) {
            return enter(phase_, Clock::now() + kClientReplyTime);
        }
    }
    fail(failure<TimedOut>(broker() + (isClosing() ? " has stopped taking messages"
                                                   : " did not answer in time")));  // CLI-1
}

inline void Connection::dial(Lock& lock) {
    if (addressesLeft_.empty()) {
        referred_ = !endpointsLeft_.empty();
        endpoint_ = referred_ ? endpointsLeft_.front() : home_;
        if (referred_) endpointsLeft_.pop_front();
        const Endpoint endpoint = endpoint_;
        std::vector<Address> addresses;
        lock.unlock();
        try {
            credentials_.refresh();
            addresses = resolve(endpoint);
        } catch (...) {
            lock.lock();
            throw;
        }
        lock.lock();
        addressesLeft_.assign(addresses.rbegin(), addresses.rend());
    }
    // An address that swallows packets leaves time for the others.
    const auto share = kClientReplyTime / static_cast<int>(addressesLeft_.size());
    const Address address = addressesLeft_.back();
    addressesLeft_.pop_back();
    stream_ = Stream(address);
    enter(Phase::Dialing, Clock::now() + share);
}

inline void Connection::greet() {
    stream_.finishConnecting();
    addressesLeft_.clear();
    if (tls_) stream_.startTls(*tls_, endpoint_.bareHost());
    outbox_.add(credentials_.encode(greeting_));
    enter(Phase::Greeting, Clock::now() + kClientReplyTime);
}

inline void Connection::read() {
    inbox_.filled(stream_.readSome(inbox_.room(), Inbox::kReadSize));
    const auto decode = [this](auto data, auto size) { return errorReplies_.decode(data, size); };
    // fail() empties the inbox, which ends the loop.
    while (std::optional<wire::Packet> packet = inbox_.next(decode)) receive(*packet);
    stream_.checkNotEnded();
}

inline void Connection::receive(wire::Packet& packet) {
    if (auto* bulk = std::get_if<wire::Bulk>(&packet)) {
        for (wire::Packet& inner : bulk->packets) {
            if (phase_ >= Phase::Greeting) receive(inner);
        }
    } else if (const auto* last = std::get_if<wire::Disconnect>(&packet)) {
        const auto why = explain<wire::extended::DisconnectReason>(
            last->reason, credentials_.redact(last->reasonString));
        fail(failure<Disconnected>(broker() + " ended the connection: " + why, last->reason),
             !credentials_.isFinalDisconnect(last->reason));
    } else if (phase_ == Phase::Greeting) {
        const auto* connack = std::get_if<wire::Connack>(&packet);
        if (!connack) malformed("no CONNACK", "the first packet");
        accept(*connack);
    } else if (std::holds_alternative<wire::Pingresp>(packet)) {
        if (!pingDeadlines_.empty()) pingDeadlines_.pop_front();
    } else {
        onPacket(packet);
    }
}

inline void Connection::accept(const wire::Connack& connack) {
    if (connack.reason == wire::ConnackReason::Success) {
        endpointsLeft_.clear();
        pause_ = kFirstPause;
        greeting_.cleanStart = false;  // so that a reconnect gets the responses it missed (REQ-6)
        nextPing_ = greeting_.keepAlive ? Clock::now() + pingInterval() : kNever;
        enter(Phase::Online, kNever);
        return onOnline(std::exchange(wasOnline_, true));
    }
    // Only the first broker's references count, because full brokers name each other.
    const bool full = connack.reason == wire::ConnackReason::ClientLimitReached;
    if (full && options_.followServerReference && !referred_) {
        const std::string list = connack.serverReference.value_or("");
        for (std::size_t start = 0, end = 0; start < list.size();
             start = end + kServerReferenceSeparator.size()) {
            end = std::min(list.find(kServerReferenceSeparator, start), list.size());
            const std::string entry = list.substr(start, end - start);
            const std::size_t colon = entry.rfind(':');
            if (colon == entry.npos) continue;
            const Endpoint target{entry.substr(0, colon), entry.substr(colon + 1)};
            if (!credentials_.mayFollow(home_, target, tls_ != nullptr)) continue;
            endpointsLeft_.push_back(target);
        }
    }
    const auto words = credentials_.redact(connack.reasonString);
    const auto why = explain<wire::extended::ConnackReason>(connack.reason, words) +
                     credentials_.hint(connack.reason);
    const auto refusal =
        failure<Refused>(broker() + " refused the connection: " + why, connack.reason);
    if (!Credentials::isFinalRefusal(connack.reason)) return fail(refusal);
    endpointsLeft_.clear();
    if (wasOnline_ && !abandoned_) onRetryRefused(refusal);
    fail(refusal, false);
}

inline void Connection::write(Time now) {
    stream_.flush();
    while (outbox_.due() <= now) {
        const auto [data, size] = outbox_.next(now);
        const std::size_t count = stream_.writeSome(data, size);
        if (count == 0) return;
        if (outbox_.size() > options_.maxUnsentBytes) changed_.notify_all();
        outbox_.consume(count);
        lastWrite_ = Clock::now();
        if (phase_ == Phase::Flushing) deadline_ = lastWrite_ + kClientReplyTime;
    }
}

// CLI-2. Says when it is next wanted.
inline Time Connection::ping(Time now) {
    if (now >= nextPing_) {
        outbox_.addFirst(wire::encode(wire::Pingreq()));
        pingDeadlines_.push_back(now + kPingTime);
        nextPing_ = now + pingInterval();
    }
    if (pingDeadlines_.empty()) return nextPing_;
    if (now < pingDeadlines_.front()) return std::min(nextPing_, pingDeadlines_.front());
    fail(failure<Disconnected>(broker() + " has stopped answering pings"));
    return now;
}

inline void Connection::failTls() {
    const auto why =
        failure<TlsError>("no TLS connection to " + broker() + ": " + stream_.whyUnanswered());
    // A broker that only hung up may be restarting, and one that we were sent to is dispensable.
    const bool retry = !stream_.hasTlsFault() || referred_;
    if (wasOnline_ && !abandoned_) onRetryRefused(why);
    fail(why, retry);
}

// Ends this attempt or connection, and decides what comes next.
inline void Connection::fail(Failure why, bool retry) {
    const bool lost = isOnline();
    const bool asked = isClosing() || abandoned_;
    if (phase_ == Phase::Flushing) whyUnsent_ = why;
    stream_ = Stream();
    inbox_ = Inbox();
    outbox_ = Outbox(options_.bulking);
    pingDeadlines_.clear();
    errorReplies_.forgetConnection();
    whyOffline_ = asked ? failure<Disconnected>("the client has disconnected") : why;
    if (lost) onLost(why);

    const Time now = Clock::now();
    if (!asked && (!addressesLeft_.empty() || !endpointsLeft_.empty())) {
        enter(Phase::Pausing, now);
    } else if (!asked && retry && wasOnline_ && options_.reconnect) {
        // The clock's low digits spread out the clients that lost the same broker.
        const auto jitter = now.time_since_epoch() % (pause_ / 2);
        enter(Phase::Pausing, now + pause_ / 2 + jitter);
        pause_ = std::min(pause_ * 2, kLongestPause);
    } else {
        addressesLeft_.clear();
        endpointsLeft_.clear();
        enter(Phase::Offline, kNever);
        onOffline(whyOffline_);
    }
}

inline void Connection::enter(Phase phase, Time deadline) {
    phase_ = phase;
    deadline_ = deadline;
    changed_.notify_all();
}

}  // namespace tbus::detail
