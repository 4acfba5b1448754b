// How the thread of a Connection reaches a broker, and is accepted by it.
#pragma once

#include "connection.hpp"
#include "labels.hpp"

namespace tbus::detail {

inline void Connection::dial(Lock& lock) {
    if (addressesLeft_.empty()) {
        plan_.advance();
        const Endpoint endpoint = plan_.endpoint();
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
    // Each address gets a share of the time, so that one that never answers leaves time for the
    // rest.
    const auto share = kClientReplyTime / static_cast<int>(addressesLeft_.size());
    const Address address = addressesLeft_.back();
    addressesLeft_.pop_back();
    stream_ = Stream(address);
    enter(Phase::Connecting, Clock::now() + share);
}

inline void Connection::sendConnect() {
    stream_.finishConnecting();
    addressesLeft_.clear();
    if (!credentials_.maySend(stream_.peer(), tls_ != nullptr)) {
        const auto why = failure<Disconnected>(
            "the token would go to " + broker() + " unencrypted: set Options::tls, or "
            "Options::allowPlainToken if the network is trusted");
        return plan_.isReferred() ? fail(why) : failWithoutRetry(why);
    }
    if (tls_) stream_.startTls(*tls_, plan_.endpoint().bareHost());
    sendGreeting();
    enter(Phase::Handshake);
}

// WIRE-7: the rest of the word that begins with `prefix`, or nothing.
inline std::string stated(const wire::Connack& connack, std::string_view prefix) {
    const std::string text = connack.reasonString.value_or("");
    for (const std::string_view word : split(text, " ")) {
        if (startsWith(word, prefix)) return std::string(word.substr(prefix.size()));
    }
    return "";
}

// The limit that a broker states as it accepts a client, if it does.
inline std::optional<std::size_t> statedMaxPacket(const wire::Connack& connack) {
    const std::string text = stated(connack, kMaxPacketReason);
    std::size_t limit = 0;
    const char* end = text.data() + text.size();
    const bool isWhole = std::from_chars(text.data(), end, limit).ptr == end;
    return isWhole && limit > 0 ? std::optional(limit) : std::nullopt;
}

inline void Connection::accept(const wire::Connack& connack) {
    if (connack.reason == wire::ConnackReason::Success) {
        limitPackets(statedMaxPacket(connack));
        if (options_.sharedMemory && !tls_) {
            auto ticket = memory_.open(stated(connack, kOfferPrefix), stream_, plan_.endpoint());
            if (ticket) outbox_.addFirst(std::move(*ticket));
        }
        return goOnline();
    }
    // Only the first broker's references count, because full brokers name each other.
    const bool full = connack.reason == wire::ConnackReason::ClientLimitReached;
    if (full && options_.followServerReference && !plan_.isReferred()) {
        refer(connack.serverReference.value_or(""));
    }
    const auto words = credentials_.redact(connack.reasonString);
    const auto why = explain<wire::extended::ConnackReason>(connack.reason, words) +
                     credentials_.hint(connack.reason);
    const auto refusal =
        failure<Refused>(broker() + " refused the connection: " + why, connack.reason);
    if (Credentials::isFinalRefusal(connack.reason)) return failWithoutRetry(refusal);
    const bool isMisunderstood = connack.reason == wire::ConnackReason::MalformedPacket;
    fail(refusal, !isMisunderstood || wasOnline_ || plan_.isReferred());
}

inline void Connection::refer(const std::string& references) {
    std::vector<Endpoint> others;
    for (const std::string_view entry : split(references, kServerReferenceSeparator)) {
        const std::size_t colon = entry.rfind(':');
        if (colon == entry.npos) continue;
        const std::string host(entry.substr(0, colon)), port(entry.substr(colon + 1));
        others.push_back({host, port});
    }
    plan_.refer(others);
}

inline void Connection::limitPackets(std::optional<std::size_t> stated) {
    const std::size_t own = options_.maxPacket.value_or(stated.value_or(kDefaultMaxPacket));
    maxPacket_ = std::min(own, stated.value_or(own));
    onOversize(outbox_.limitTo(maxPacket_));
}

inline void Connection::goOnline() {
    plan_.noteConnected();
    connectPacket_.cleanStart = false;  // so a reconnect gets missed responses (REQ-6)
    const Time now = Clock::now();
    nextPing_ = connectPacket_.keepAlive ? now + pingInterval() : kNever;
    enter(Phase::Online);
    const bool again = std::exchange(wasOnline_, true);
    onOnline(again);
    if (!again) return outbox_.release(now);  // an earlier failed address closed the outbox
    outbox_.resume(now);
    holdEnd_ = now + holdTime(now - outageStart_);
}

// When to dial again, if ever.
inline Time Connection::nextAttempt(Time now) const {
    if (!addressesLeft_.empty() || (!plan_.isRoundOver() && plan_.isFirstRound())) return now;
    const Time last = wasOnline_ ? kNever : after(outageStart_, options_.connectRetry);
    if (plan_.isExhausted() || now >= last || (wasOnline_ && !options_.reconnect)) return kNever;
    if (!plan_.isRoundOver()) return now;
    // The clock's low digits serve as jitter, to spread out clients that lost the same broker.
    const auto digits = now.time_since_epoch() / std::chrono::microseconds(1) % 1000;
    const double chance = static_cast<double>(digits) / 1000;
    return std::min(last, now + redialPause(now - outageStart_, chance));
}

}  // namespace tbus::detail
