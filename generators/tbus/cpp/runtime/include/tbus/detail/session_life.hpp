// How a Session connects, makes sure that its messages have arrived, and ends.
#pragma once

#include <set>

#include "session_subscribing.hpp"

namespace tbus::detail {

inline void Session::connect(bool cleanStart, std::uint16_t keepAlive) {
    wire::Connect connectPacket;
    connectPacket.cleanStart = cleanStart;
    connectPacket.keepAlive = keepAlive;
    connectPacket.clientId = clientId_;
    if (clientId_.empty()) invalid("the client id", "may not be empty");
    if (!isUtf8(clientId_)) invalid("the client id", "is not valid UTF-8");

    Subscriptions ended;
    Lock lock(mutex_);
    if (destroyed_) throw Disconnected("the client is being destroyed");
    if (!isOffline()) invalid("the client", "is connected or connecting already");
    // Messages that came on the previous connection are still handled.
    ended = subscriptions_;
    for (const auto& [filter, subscription] : ended) remove(filter, subscription);
    if (cleanStart) requests_.cancelAll();  // REQ-7
    unreportedLoss_.endedSession = isLossAnnounced_ = false;
    onConnecting();
    const unsigned before = owner_.exchange(Forks::generation());
    try {
        open(lock, std::move(connectPacket));
    } catch (...) {
        if (isOffline()) owner_ = before;
        throw;
    }
}

inline void Session::flush(Time deadline) {
    Lock lock(mutex_);
    flush(lock, deadline);
}

inline void Session::drain(Time deadline) {
    if (workers_->isCurrentThread()) invalid("drain()", "waits for handlers, so none can call it");
    Lock lock(mutex_);
    finishWork(lock, deadline);
    lock.unlock();
    disconnect(wire::DisconnectReason::Normal, "", KeepSession::No);
}

inline void Session::disconnect(std::uint16_t reason, const std::string& text, KeepSession keep) {
    wire::Disconnect lastPacket;
    lastPacket.reason = reason;
    if (!text.empty()) lastPacket.reasonString = text;
    const Failure why = stop(wire::encode(lastPacket), keep);
    if (!workers_->isCurrentThread()) {
        workers_->drain();
        const Lock lock(mutex_);
        if (isOffline()) owner_ = 0;
    }
    if (why) why();
}

inline void Session::destroy() {
    Lock lock(mutex_);
    destroyed_ = true;
    lock.unlock();
    if (const Failure why = stop(wire::encode(wire::Disconnect()), KeepSession::Yes)) notify(why);
    // A handler is destroying its client. The rest of its queue must not run, because the handler
    // would use a client that is gone.
    if (workers_->isCurrentThread() && currentQueue_) currentQueue_->abandoned = true;
    workers_->drain();
}

// Returns the reason if published messages were lost.
inline Failure Session::stop(Bytes lastPacket, KeepSession) {
    SubscriptionList ended;
    Lock lock(mutex_);
    finishSharedMessages(lock, ended);
    endSubscriptions(ended);
    if (isOnline() && !workers_->isCurrentThread()) {
        lock.unlock();
        workers_->waitUntilAllIdle(Clock::now() + kGraceTime);
        lock.lock();
    }
    const Failure whyUnsent = close(lock, std::move(lastPacket));
    if (isOffline()) endSubscriptions(ended);
    const UnreportedLoss loss = std::exchange(unreportedLoss_, {});
    return loss.failsDisconnect ? loss.why : whyUnsent;
}

// Everything below is called with the mutex held.

// CLI-7
inline std::shared_ptr<Session::PendingAck> Session::sendFlush() {
    const auto pending = sendTracked<wire::Unsubscribe>(std::string(kFlushFilter));
    pending->confirms = outbox_.mark();
    return pending;
}

inline void Session::flush(Lock& lock, Time deadline) {
    const bool inHandler = workers_->isCurrentThread();
    for (std::shared_ptr<PendingAck> pending;;) {
        if (unreportedLoss_.why) std::exchange(unreportedLoss_, {}).why();
        if (pending && pending->arrived && !pending->failure) return;
        checkUsable();
        const auto canSend = [&] { return isOnline() && !outbox_.holdsMessages(); };
        pending = canSend() ? sendFlush() : nullptr;
        const auto settled = [&] {
            return pending ? pending->arrived : canSend() || !isUsable() || unreportedLoss_.why;
        };
        handlersAwaitingAcks_ += inHandler;
        const bool inTime = waitUntil(changed_, lock, deadline, settled);
        handlersAwaitingAcks_ -= inHandler;
        if (!inTime) throw TimedOut(broker() + " has not confirmed all that was sent in time");
    }
}

// The handlers stay in place, because the UNSUBACK of a plain filter may arrive before its last
// messages.
inline void Session::finishWork(Lock& lock, Time deadline) {
    for (const auto& [filter, subscription] : subscriptions_) {
        if (isReachable() && !subscription->isUnsubscribed) sendUnsubscribe(filter);
        subscription->isUnsubscribed = true;
    }
    const auto isQuiet = [&] { return pendingAcks_.empty() && !requests_.anyOpen(); };
    std::uint64_t arrivals = 0;
    do {
        arrivals = arrivals_;
        bool inTime = waitUntil(changed_, lock, deadline, [&] { return isQuiet() || !isUsable(); });
        lock.unlock();
        inTime = inTime && workers_->waitUntilAllIdle(deadline);
        lock.lock();
        if (!inTime) throw TimedOut("handlers or requests have not finished in time");
        flush(lock, deadline);
    } while (arrivals != arrivals_ || requests_.anyOpen() || !workers_->isIdle());
}

// The messages of shared filters are finished, because no other member will get them. The broker
// gives the requests to another member when we disconnect.
inline void Session::finishSharedMessages(Lock& lock, SubscriptionList& ended) {
    Subscriptions shared;
    std::vector<std::shared_ptr<PendingAck>> acks;
    for (const auto& [filter, subscription] : subscriptions_) {
        if (!subscription->queue->isShared) continue;
        if (isReachable()) acks.push_back(sendUnsubscribe(filter));
        subscription->isUnsubscribed = subscription->queue->closed = true;
        shared[filter] = ended.emplace_back(subscription);
    }
    for (const auto& pending : acks) {
        if (awaitAck(lock, *pending) && !pending->arrived) break;
    }
    for (const auto& [filter, subscription] : shared) remove(filter, subscription);
    // A shared filter's handler would wait for itself here, so its queue is finished afterwards.
    if (workers_->isCurrentThread() && currentQueue_ && currentQueue_->isShared) return;
    changed_.wait(lock, [&] { return unhandledSharedMessages_ == 0; });
}

inline void Session::endSubscriptions(SubscriptionList& ended) {
    for (const auto& entry : std::exchange(subscriptions_, {})) {
        ended.emplace_back(entry.second)->queue->closed = true;
    }
    for (const auto& entry : std::exchange(finishingQueues_, {})) {
        if (const auto queue = entry.second.lock()) queue->closed = true;
    }
}

// CLI-8: flushes regularly, so that few messages are unconfirmed if the connection is lost. Returns
// when to call it again.
inline Time Session::flushIfDue(Time now) {
    if (!options_.reconnect || !isOnline() || outbox_.unconfirmed() == 0) return kNever;
    if (confirmation_ && !confirmation_->arrived) return kNever;
    if (now < nextConfirmation_) return nextConfirmation_;
    confirmation_ = sendFlush();
    nextConfirmation_ = now + kConfirmationGap;
    return kNever;
}

inline std::string topicsOf(const std::vector<UnconfirmedMessage>& messages) {
    constexpr std::size_t kMostTopics = 5, kMostBytes = 200;
    std::set<std::string_view> seen;
    std::string list;
    for (const UnconfirmedMessage& each : messages) {
        if (!seen.insert(each.topic).second) continue;
        if (seen.size() > kMostTopics) return list + " and others";
        list += (list.empty() ? " on '" : ", '") + each.topic.substr(0, kMostBytes) + "'";
    }
    return list;
}

// They were queued while the broker was away, and are too large for the one that has answered.
inline void Session::onOversize(std::vector<wire::Publish> unsent) {
    if (unsent.empty()) return;
    const std::string text = broker() + " takes no packet over " + std::to_string(maxPacket()) +
                             " bytes, so one that was queued for it is not sent";
    Loss loss{failure<PacketTooLarge>(text), Ending::Broken, 0, {}};
    for (wire::Publish& each : unsent) {
        if (each.request) {
            requests_.end(*each.packetId, {{}, loss.why});
        } else if (each.response) {
            notify(loss.why);
        } else {
            loss.messages.push_back(described(std::move(each)));
        }
    }
    loss.count = loss.messages.size();
    if (loss.count > 0) onUnconfirmed(std::move(loss));
}

inline void Session::onUnconfirmed(Loss loss) {
    if (!options_.reconnect && loss.ending == Ending::Clean) return;
    const std::string text = std::to_string(loss.count) +
                             (loss.count == 1 ? " message" : " messages") +
                             topicsOf(loss.messages) + " may not have reached the broker";
    const bool hasCallback = options_.reconnect && options_.onUnconfirmed;
    if (hasCallback) {
        notify([this, messages = std::move(loss.messages)] { options_.onUnconfirmed(messages); });
    } else if (!isOffline()) {
        notify([this, text] { print(text); });
    }
    const bool failsDisconnect = isOffline() || loss.ending == Ending::Refusal;
    if (!failsDisconnect && (hasCallback || unreportedLoss_.failsDisconnect)) return;
    const Failure why = [cause = loss.why, text] {
        try {
            cause();
        } catch (const TimedOut& error) {
            throw TimedOut(error.what() + ("; " + text));
        } catch (const Error& error) {
            throw Disconnected(error.what() + ("; " + text), error.reason());
        }
    };
    unreportedLoss_ = {why, failsDisconnect, isOffline()};
}

}  // namespace tbus::detail
