// How a Session subscribes and unsubscribes, and what it does with the broker's answers.
#pragma once

#include "session.hpp"

namespace tbus::detail {

inline void Session::subscribe(const std::string& filter, Handler handler, Role role) {
    if (!handler) invalid("the handler", "is empty");
    if (!isUtf8(filter)) invalid("the filter", "is not valid UTF-8");
    const auto added = std::make_shared<Subscription>(filter, std::move(handler), role);
    std::shared_ptr<Subscription> replaced;
    Lock lock(mutex_);
    waitUntilOnline(lock);
    wire::Subscribe longest;
    longest.packetId = 1;
    longest.topicFilter = std::string(added->declaresListening ? kListenPrefix : "") + filter;
    checkSize(wire::encode(longest).size());
    if (const auto old = subscriptions_.find(filter); old != subscriptions_.end()) {
        replaced = old->second;
    }
    const bool wasHeld = replaced && !replaced->isUnsubscribed;
    const bool wasListening = wasHeld && replaced->declaresListening;
    declareListening(filter, wasListening, added->declaresListening);
    // The broker still has the filters that it granted to a session's earlier run.
    added->isGranted = wasHeld && !replaced->handler && replaced->isGranted;
    const auto pending = added->isGranted ? nullptr : sendSubscribe(filter, *added);
    // The handler is in place before the SUBACK, because stored messages may come first (STORE-8).
    added->queue = replaced && !replaced->queue->closed ? replaced->queue : queueFor(filter);
    subscriptions_[filter] = added;
    onFilterChanged(filter);
    onHandlerSet(added);
    const Failure why = pending ? awaitAck(lock, *pending) : nullptr;
    if (!why) {
        added->isGranted = true;
        onFilterChanged(filter);
        return log("subscribed to " + filter);
    }

    const auto entry = subscriptions_.find(filter);
    if (entry == subscriptions_.end() || entry->second != added) why();
    // If the broker accepted it late, the subscription would consume messages that no handler gets.
    if (!wasHeld && !pending->arrived && isReachable()) sendUntracked<wire::Unsubscribe>(filter);
    if (isReachable()) declareListening(filter, added->declaresListening, wasListening);
    if (wasHeld) {
        entry->second = replaced;
        onFilterChanged(filter);
    } else {
        remove(filter, added);
        lock.unlock();
        if (!workers_->isCurrentThread()) workers_->waitUntilIdle(*added->queue);
    }
    why();
}

inline void Session::unsubscribe(const std::string& filter) {
    std::shared_ptr<Subscription> ended;
    Lock lock(mutex_);
    const auto pending = isReachable() ? sendUnsubscribe(filter) : nullptr;
    if (const auto entry = subscriptions_.find(filter); entry != subscriptions_.end()) {
        ended = entry->second;
        ended->isUnsubscribed = true;
        // A shared filter's handler stays for all that the broker has sent ahead of the UNSUBACK.
        if (!ended->queue->isShared) {
            ended->queue->closed = true;
            subscriptions_.erase(entry);
        }
    }
    onUnsubscribing(filter);
    // While the client is reconnecting, it is enough that the filter will not be restored.
    Failure why = ended && !isOffline() ? nullptr : whyOffline_;
    if (pending) why = awaitAck(lock, *pending);
    const bool isReplaced = ended && subscriptions_.count(filter) &&
                            subscriptions_[filter] != ended && !ended->queue->closed;
    if (ended) remove(filter, ended);
    lock.unlock();
    // Handlers do not wait for each other, because two of them could wait forever.
    if (ended && !isReplaced && !workers_->isCurrentThread()) {
        workers_->waitUntilIdle(*ended->queue);
    }
    if (why) why();
    log("unsubscribed from " + filter);
}

// Everything below is called with the mutex held.

// Sends a SUBSCRIBE or UNSUBSCRIBE without waiting for its acknowledgement, and returns its id.
template <class Packet>
std::uint16_t Session::sendUntracked(const std::string& filter) {
    if (pendingAcks_.size() >= kPacketIds) throw Error("too many subscriptions are unanswered");
    Packet packet;
    packet.packetId = nextFreeId(lastAckId_, pendingAcks_);
    packet.topicFilter = filter;
    send(wire::encode(packet));
    return packet.packetId;
}

template <class Packet>
std::shared_ptr<Session::PendingAck> Session::sendTracked(const std::string& filter) {
    const std::uint16_t id = sendUntracked<Packet>(filter);
    if (unhandledBytes_ > options_.maxUnhandledBytes) waker_.wake();
    constexpr bool subscribing = std::is_same_v<Packet, wire::Subscribe>;
    return pendingAcks_[id] = std::make_shared<PendingAck>(PendingAck{id, filter, subscribing});
}

inline std::shared_ptr<Session::PendingAck> Session::sendSubscribe(const std::string& filter,
                                                                   const Subscription& added) {
    if (added.isExtended && !std::exchange(wantsLabels_, true)) {
        sendUntracked<wire::Subscribe>(std::string(kLabelsFilter));  // SUB-12
    }
    anyExtendedFilter_ |= added.isExtended;
    anyWatching_ |= added.role == Role::Watching;
    const auto pending = sendTracked<wire::Subscribe>(filter);
    pending->watching = added.role == Role::Watching;
    return pending;
}

inline std::shared_ptr<Session::PendingAck> Session::sendUnsubscribe(const std::string& filter) {
    const auto pending = sendTracked<wire::Unsubscribe>(filter);
    const auto entry = subscriptions_.find(filter);
    if (entry == subscriptions_.end() || std::exchange(entry->second->isUnsubscribed, true))
        return pending;
    declareListening(filter, entry->second->declaresListening, false);
    onFilterChanged(filter);
    return pending;
}

// CLI-1
inline Failure Session::awaitAck(Lock& lock, const PendingAck& pending) {
    const Time since = Clock::now();
    const bool inHandler = workers_->isCurrentThread();
    handlersAwaitingAcks_ += inHandler;
    const bool arrived = waitWhileAlive(
        lock, [&] { return progress_.ackDeadline(since); }, [&] { return pending.arrived; });
    handlersAwaitingAcks_ -= inHandler;
    if (arrived) return pending.failure;
    pendingAcks_.erase(pending.id);
    return failure<TimedOut>(broker() + " did not answer about '" + pending.filter + "'");
}

// SUB-11
inline void Session::declareListening(const std::string& filter, bool was, bool is) {
    if (is && !was) sendUntracked<wire::Subscribe>(std::string(kListenPrefix) + filter);
    if (was && !is) sendUntracked<wire::Unsubscribe>(std::string(kListenPrefix) + filter);
}

// A filter's new handler shares the queue of an earlier one that is still finishing, so the order
// of messages is kept.
inline std::shared_ptr<TaskQueue> Session::queueFor(const std::string& filter) {
    const auto former = finishingQueues_.extract(filter);
    auto queue = former ? former.mapped().lock() : nullptr;
    if (queue && !queue->closed) return queue;
    queue = std::make_shared<TaskQueue>();
    queue->isShared = sharedFilter(filter).has_value();
    return queue;
}

// The subscription gets no more messages. Those that it has are still handled, unless its queue is
// closed.
inline void Session::remove(const std::string& filter,
                            const std::shared_ptr<Subscription>& subscription) {
    const auto entry = subscriptions_.find(filter);
    if (entry == subscriptions_.end() || entry->second != subscription) return;
    subscriptions_.erase(entry);
    onFilterChanged(filter);
    // Dropping the finished queues whenever the size is a power of two is cheap, and bounds the
    // map.
    if ((finishingQueues_.size() & (finishingQueues_.size() - 1)) == 0) {
        for (auto each = finishingQueues_.begin(); each != finishingQueues_.end();) {
            each = each->second.expired() ? finishingQueues_.erase(each) : std::next(each);
        }
    }
    finishingQueues_[filter] = subscription->queue;
}

inline void Session::restoreSubscriptions() {
    unrestored_ = 0;
    for (const auto& [filter, subscription] : subscriptions_) {
        if (subscription->isUnsubscribed) continue;
        declareListening(filter, false, subscription->declaresListening);
        // OP-23: a restarted broker cannot know that this operator filter had a window before, so
        // the client says so.
        if (isOperatorFilter(filter)) {
            sendUntracked<wire::Subscribe>(std::string(kResumePrefix) + filter);
        }
        sendSubscribe(filter, *subscription)->restoring = true;
        ++unrestored_;
    }
    announceIfRestored();
}

inline void Session::announceIfRestored() {
    if (unrestored_ > 0) return;
    isLossAnnounced_ = false;
    if (options_.onReconnected) notify([this] { options_.onReconnected(); });
}

template <class Codes, class Ack>
void Session::onAck(const Ack& ack) {
    const auto entry = pendingAcks_.find(ack.packetId);
    if (entry == pendingAcks_.end()) return;
    if (entry->second->subscribing != std::is_same_v<Ack, wire::Suback>) return;
    const std::shared_ptr<PendingAck> pending = pendingAcks_.extract(entry).mapped();
    pending->arrived = true;
    if (pending->confirms) {
        outbox_.confirm(*pending->confirms);  // CLI-7: whatever the code
    } else if (ack.reason != Codes::Success) {
        const std::string action = pending->subscribing ? "subscribe to" : "unsubscribe from";
        pending->failure = failure<Refused>("cannot " + action + " '" + pending->filter + "': " +
                                               explain<Codes>(ack.reason, ack.reasonString),
                                           ack.reason);
    } else if (pending->watching && ack.reasonString != kWatchingReason) {  // SUB-10
        pending->failure = failure<Refused>(broker() + " does not offer watching");
        sendUntracked<wire::Unsubscribe>(pending->filter);
    }
    if (!pending->restoring) return changed_.notify_all();
    if (pending->failure) notify(pending->failure);
    --unrestored_;
    announceIfRestored();
}

inline void Session::failPendingAcks(const Failure& why) {
    for (const auto& entry : std::exchange(pendingAcks_, {})) {
        entry.second->arrived = true;
        entry.second->failure = why;
    }
}

}  // namespace tbus::detail
