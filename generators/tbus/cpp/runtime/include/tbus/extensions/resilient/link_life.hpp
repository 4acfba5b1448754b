// The handshake of each link, and the ways in which a session ends. All with the mutex held.
#pragma once

#include "link.hpp"

namespace tbus::detail::resilient {

// Requires an open store.
inline void LinkedSession::onConnecting() {
    run_ = {};
    errorReplies_ = ErrorReplies::tolerant();  // an earlier run may have opted in
    // An answer to an earlier run may yet come, and should not be taken for one to this run.
    lastAckId_ = static_cast<std::uint16_t>(readBigEndian(randomBytes(2)));
    requests_.continueAfter(lastAckId_);
    if (!store_->isConnected()) store_->forget();
    store_->commit();
}

inline std::uint32_t LinkedSession::validity() const {
    constexpr std::chrono::seconds kValidityInMemory{60};  // a killed process keeps its id so long
    const auto usual = isOnDisk() ? kDefaultValidityTime : kValidityInMemory;
    return options_.sessionValidity.value_or(static_cast<std::uint32_t>(inSeconds(usual)));
}

inline void LinkedSession::sendGreeting() {
    retcp::Conn conn;
    conn.peerName = store_->name();
    conn.validity = validity();
    conn.window = kDefaultWindow;
    conn.extended = awaitsExtendedAnswer_ = !std::exchange(run_.isPlainNext, false);
    if (conn.extended) conn.token = run_.tokenWantedSince == kNever ? "" : credentials_.token();
    conn.reconn = store_->isConnected();
    if (conn.reconn) {
        conn.ackNumber = store_->frames->ackNumber();
    } else {
        run_.limits.reset();
        conn.firstSequence = store_->begin();
        store_->frames->send(credentials_.encode(connectPacket_), true);  // it may hold a token
    }
    store_->commit();
    framer_.emplace(std::numeric_limits<std::size_t>::max());
    outbox_.add(retcp::encode(conn));
}

inline void LinkedSession::onAnswer(const retcp::Conn& answer) {
    if (answer.rset) return onReset(*answer.reason, credentials_.redact(answer.why));
    if (answer.window == 0) throw LinkFault("a window of 0");
    Frames& frames = *store_->frames;
    if (const std::int64_t gap = answer.ackNumber ? frames.resumeGap(*answer.ackNumber) : 0) {
        return onSessionLost(retcp::ResetReason::OutOfStep,
                             (gap > 0 ? store_->file.name() : "the broker's store") + " has lost " +
                                 std::to_string(std::abs(gap)) +
                                 " frames: it is damaged, or an older copy");
    }
    frames.attach(std::min<std::size_t>(answer.window, kMaxWindow), answer.ackNumber, Clock::now());
    isAttached_ = true;
    run_.tokenWantedSince = kNever;
    run_.home = plan_.index();
    run_.deniers.clear();
    store_->markFound();
    if (answer.maxPacket) applyLimits(answer);
    // A new session waits for its CONNACK. One that an earlier run was closing is only finished.
    if (store_->isConnected() && (wasOnline_ || !frames.isClosing())) goOnline();
}

// RETCP-18: a frame that the broker can never read would block all behind it.
inline void LinkedSession::applyLimits(const retcp::Conn& answer) {
    run_.limits = answer;
    limitPackets(*answer.maxPacket);
    store_->markExtended();
    store_->spool();
    Frames& frames = *store_->frames;
    for (std::size_t place = 0; place < frames.unacknowledged().size(); ++place) {
        const std::size_t size = frames.unacknowledged()[place].size();
        if (size <= std::max(*answer.maxPacket, kGuaranteedPacketBytes)) continue;
        const std::string why = "a packet of " + std::to_string(size) +
                                " bytes is over its limit of " + std::to_string(*answer.maxPacket);
        onRefused(frames.replace(place, wire::encode(wire::Pingreq())), why, std::nullopt);
    }
}

inline void LinkedSession::onReset(unsigned code, const std::optional<std::string>& words) {
    using Codes = retcp::ResetReason;
    const std::string why = explain<Codes>(code, words);
    if (store_->isConnected() && code == Codes::TokenNeeded) return onTokenNeeded(why);
    if (!store_->isConnected() || (code != Codes::UnknownSession && code != Codes::OutOfStep)) {
        return fail(failure<Refused>(broker() + " refused the session: " + why, code));
    }
    if (store_->frames->isClosing() && store_->frames->backlog() == 0) return onSessionOver();
    onSessionLost(code, why);
}

// The session's own broker may only be restarting, and is waited for while the session is valid.
inline bool LinkedSession::mayBeElsewhere() {
    const bool isNews = run_.deniers.insert(plan_.index()).second;
    if (run_.home == plan_.index() || run_.deniers.size() == plan_.size()) return false;
    const double valid = validity() > 0 ? validity() : inSeconds(kMaxValidityTime);
    const double left = valid - store_->secondsMissed();
    if (isNews && left > 0) {
        print(broker() + " does not have the session: its own broker has " +
              std::to_string(std::lround(left)) + " s to come back (Options::sessionValidity)");
    }
    return left > 0;
}

// RETCP-20: however this ends, the session stays for a connection with a better token.
inline void LinkedSession::onTokenNeeded(const std::string& why) {
    constexpr double kPatienceSeconds = 10;  // with a tokenSource that still gives the old token
    constexpr unsigned kCode = wire::extended::DisconnectReason::NotAuthorized;
    const std::string text = broker() + " keeps the session for a new token: " + why;
    const Failure refusal = (wasOnline_ ? failure<Disconnected> : failure<Refused>)(text, kCode);
    const Time now = Clock::now();
    if (run_.tokenWantedSince == kNever) {
        run_.tokenWantedSince = now;
        return redial(refusal);
    }
    const bool isLate = now > after(run_.tokenWantedSince, kPatienceSeconds);
    isLate || credentials_.isFinalDisconnect(kCode) ? failWithoutRetry(refusal) : fail(refusal);
}

inline void LinkedSession::onOnline(bool again) {
    if (again) return whyEnding_ ? void() : announceIfRestored();
    store_->markConnected();
    if (run_.limits) limitPackets(*run_.limits->maxPacket);
    Session::onOnline(false);
}

// Requests and acknowledgements stay open.
inline void LinkedSession::onLost(const Failure& why) {
    if (!whyEnding_) announceLoss(why);
}

inline void LinkedSession::onSocketClosed() {
    framer_.reset();
    isAttached_ = awaitsExtendedAnswer_ = false;
    if (store_->frames) store_->frames->detach();
}

inline void LinkedSession::failOn(const std::exception& error, Ending ending) {
    if (dynamic_cast<const StoreError*>(&error)) return abort(failure<StoreError>(error.what()));
    // RETCP-18: a broker that has no extended sessions closes the link without an answer.
    if (awaitsExtendedAnswer_ && stream_.isEstablished() && !(wasOnline_ && store_->isExtended())) {
        run_.isPlainNext = true;
        return redial(failure<Disconnected>(broker() + " did not answer: " + error.what()));
    }
    Connection::failOn(error, ending);
}

inline void LinkedSession::redial(const Failure& why) {
    plan_.repeat();
    fail(why);
}

// This run's connection ends, once what was sent is acknowledged. `why` is what calls then throw.
inline void LinkedSession::leave(const Failure& why, bool keepsSession) {
    whyEnding_ = why;
    run_.keepsSession = keepsSession;
    run_.leavingSince = Clock::now();
    store_->spool();
    if (!keepsSession) store_->frames->close();
    onLeaving();
    changed_.notify_all();
}

// It is worth dialing again only to end the session as the application asked.
inline void LinkedSession::finishLeaving(Time now) {
    if (run_.keepsSession && isAttached_ && store_->frames->backlog() == 0) {
        isAttached_ = false;
        return enter(Phase::Flushing);
    }
    const Time since = std::max(run_.leavingSince, outageStart_);
    const bool isLate = now >= (isAttached_ ? progress_.deadline(since) : since + kClientReplyTime);
    if (run_.keepsSession || run_.isEndedByBroker) {
        if (isAttached_ && !isLate) return;
        abandoned_ = true;
        fail(whyEnding_);
    } else if (isLate) {
        abort(failure<TimedOut>(broker() + " has not acknowledged all that was sent; the next " +
                                "connection will finish the session"));
    }
}

// The TBus connection is over, and the session follows it.
inline void LinkedSession::onEndedByBroker(const Failure& why) {
    if (!store_->isConnected()) return fail(why);
    if (store_->frames->isClosing()) return;
    // An extended session's broker returns the frames that it has not handled.
    const std::string text = textOf(why);
    std::size_t count = 0;
    if (!store_->isExtended()) count = store_->addUnsent(store_->frames->unacknowledged(), text);
    count += store_->addUnsent(store_->drafts(), text);
    if (count > 0) print(std::to_string(count) + " unsent messages are kept as failed");
    store_->dropDrafts();
    run_.isEndedByBroker = true;
    unreportedLoss_ = {why, true, true};
    onLost(why);
    leave(why, false);
}

inline void LinkedSession::onSessionOver() {
    isAttached_ = false;
    store_->forget();
    store_->commit();
    if (whyEnding_ && isOnline()) {
        framer_.reset();
        return enter(Phase::Flushing);
    }
    abandoned_ |= whyEnding_ != nullptr;
    // Otherwise it was an earlier run's, and this run can now begin its own.
    redial(failure<Disconnected>(broker() + " has closed the session"));
}

inline void LinkedSession::onSessionLost(unsigned code, const std::string& why) {
    // Another broker is out of step too, if a session of this name once failed to begin there.
    if (mayBeElsewhere()) return fail(failure<Disconnected>(broker() + " lacks the session"));
    std::string text = broker() + " no longer has the session: " + why;
    const std::string doubt = "it may not have arrived, for " + text;
    std::size_t count = store_->addUnsent(store_->frames->unacknowledged(), doubt);
    count += store_->addUnsent(store_->drafts(), doubt);
    store_->begin();  // this keeps the name, which the broker needs to free the client id
    store_->commit();
    text += "; messages either way may be lost";
    if (count > 0) text += ", and " + std::to_string(count) + " are kept as failed";
    abort(failure<SessionLost>(text, code));
}

// Goes offline at once, and sees to it that the application is told.
inline void LinkedSession::abort(const Failure& why) {
    if (wasOnline_) {
        if (!whyEnding_) isOnline() ? announceLoss(why) : onRetryRefused(why);
        unreportedLoss_ = {why, true, true};
    }
    whyEnding_ = why;
    abandoned_ = true;
    fail(why);
}

}  // namespace tbus::detail::resilient
