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
    if (const auto old = subscriptions_.find(filter); old != subscriptions_.end()) {
        replaced = old->second;
    }
    const bool wasHeld = replaced && !replaced->isRetiring;
    const bool wasListening = wasHeld && replaced->declaresListening;
    declareListening(filter, wasListening, added->declaresListening);
    const auto answer = askToSubscribe(filter, *added);
    // In place before the SUBACK, because stored messages may come ahead of it (STORE-8).
    added->lane = replaced && !replaced->lane->closed ? replaced->lane : laneFor(filter);
    subscriptions_[filter] = added;
    const Failure why = awaitAnswer(lock, *answer);
    if (!why) return log("subscribed to " + filter);

    const auto entry = subscriptions_.find(filter);
    if (entry == subscriptions_.end() || entry->second != added) why();
    // A late success would take messages that no handler gets.
    if (!wasHeld && !answer->arrived && isOnline()) tell<wire::Unsubscribe>(filter);
    if (isOnline()) declareListening(filter, added->declaresListening, wasListening);
    if (wasHeld) {
        entry->second = replaced;
    } else {
        remove(filter, added);
        lock.unlock();
        if (!workers_->isCurrentThread()) workers_->waitUntilIdle(*added->lane);
    }
    why();
}

inline void Session::unsubscribe(const std::string& filter) {
    std::shared_ptr<Subscription> ended;
    Lock lock(mutex_);
    const auto answer = isOnline() ? askToUnsubscribe(filter) : nullptr;
    if (const auto entry = subscriptions_.find(filter); entry != subscriptions_.end()) {
        ended = entry->second;
        ended->isRetiring = true;
        // A shared filter's handler stays for all that the broker has sent ahead of the UNSUBACK.
        if (!ended->lane->isShared) {
            ended->lane->closed = true;
            subscriptions_.erase(entry);
        }
    }
    // While the client is reconnecting, it is enough that the filter will not be restored.
    Failure why = ended && !isOffline() ? nullptr : whyOffline_;
    if (answer) why = awaitAnswer(lock, *answer);
    const bool isReplaced = ended && subscriptions_.count(filter) &&
                            subscriptions_[filter] != ended && !ended->lane->closed;
    if (ended) remove(filter, ended);
    lock.unlock();
    // Handlers do not wait for each other, because two of them could wait forever.
    if (ended && !isReplaced && !workers_->isCurrentThread()) workers_->waitUntilIdle(*ended->lane);
    if (why) why();
    log("unsubscribed from " + filter);
}

// Everything below has the mutex held.

// Sends a SUBSCRIBE or UNSUBSCRIBE whose answer does not matter, and gives its id.
template <class Question>
std::uint16_t Session::tell(const std::string& filter) {
    if (answers_.size() >= kPacketIds) throw Error("too many subscriptions are unanswered");
    Question packet;
    packet.packetId = nextFreeId(lastAnswerId_, answers_);
    packet.topicFilter = filter;
    send(wire::encode(packet));
    return packet.packetId;
}

template <class Question>
std::shared_ptr<Session::Answer> Session::ask(const std::string& filter) {
    const std::uint16_t id = tell<Question>(filter);
    if (unhandledBytes_ > options_.maxUnhandledBytes) waker_.wake();
    constexpr bool subscribing = std::is_same_v<Question, wire::Subscribe>;
    return answers_[id] = std::make_shared<Answer>(Answer{id, filter, subscribing});
}

inline std::shared_ptr<Session::Answer> Session::askToSubscribe(const std::string& filter,
                                                                const Subscription& added) {
    if (added.isExtended && !std::exchange(wantsLabels_, true)) {
        tell<wire::Subscribe>(std::string(kLabelsFilter));  // SUB-12
    }
    anyExtendedFilter_ |= added.isExtended;
    anyWatching_ |= added.role == Role::Watching;
    const auto answer = ask<wire::Subscribe>(filter);
    answer->watching = added.role == Role::Watching;
    return answer;
}

inline std::shared_ptr<Session::Answer> Session::askToUnsubscribe(const std::string& filter) {
    const auto answer = ask<wire::Unsubscribe>(filter);
    const auto entry = subscriptions_.find(filter);
    if (entry == subscriptions_.end() || std::exchange(entry->second->isRetiring, true))
        return answer;
    declareListening(filter, entry->second->declaresListening, false);
    return answer;
}

// CLI-1
inline Failure Session::awaitAnswer(Lock& lock, const Answer& answer) {
    const Time since = Clock::now();
    const bool inHandler = workers_->isCurrentThread();
    handlersAwaitingAnswers_ += inHandler;
    const bool arrived = waitWhileAlive(
        lock, [&] { return progress_.ackDeadline(since); }, [&] { return answer.arrived; });
    handlersAwaitingAnswers_ -= inHandler;
    if (arrived) return answer.failure;
    answers_.erase(answer.id);
    return failure<TimedOut>(broker() + " did not answer about '" + answer.filter + "'");
}

// SUB-11
inline void Session::declareListening(const std::string& filter, bool was, bool is) {
    if (is && !was) tell<wire::Subscribe>(std::string(kListenPrefix) + filter);
    if (was && !is) tell<wire::Unsubscribe>(std::string(kListenPrefix) + filter);
}

// A new handler of a filter comes after what an earlier one is still finishing.
inline std::shared_ptr<Lane> Session::laneFor(const std::string& filter) {
    const auto former = finishingLanes_.extract(filter);
    auto lane = former ? former.mapped().lock() : nullptr;
    if (lane && !lane->closed) return lane;
    lane = std::make_shared<Lane>();
    lane->isShared = sharedFilter(filter).has_value();
    return lane;
}

// Nothing more goes to it. What it has been given is still handled, unless its lane is closed.
inline void Session::remove(const std::string& filter,
                            const std::shared_ptr<Subscription>& subscription) {
    const auto entry = subscriptions_.find(filter);
    if (entry == subscriptions_.end() || entry->second != subscription) return;
    subscriptions_.erase(entry);
    // A sweep at each power of two costs little, and keeps idle lanes from piling up.
    if ((finishingLanes_.size() & (finishingLanes_.size() - 1)) == 0) {
        for (auto each = finishingLanes_.begin(); each != finishingLanes_.end();) {
            each = each->second.expired() ? finishingLanes_.erase(each) : std::next(each);
        }
    }
    finishingLanes_[filter] = subscription->lane;
}

inline void Session::restoreSubscriptions() {
    unrestored_ = 0;
    for (const auto& [filter, subscription] : subscriptions_) {
        if (subscription->isRetiring) continue;
        declareListening(filter, false, subscription->declaresListening);
        // OP-23: only we know that a window which the broker has lost is no new one.
        if (isOperatorFilter(filter)) tell<wire::Subscribe>(std::string(kResumePrefix) + filter);
        askToSubscribe(filter, *subscription)->restoring = true;
        ++unrestored_;
    }
    announceIfRestored();
}

inline void Session::announceIfRestored() {
    if (unrestored_ == 0 && options_.onReconnected) notify([this] { options_.onReconnected(); });
}

template <class Codes, class Ack>
void Session::onAnswer(const Ack& ack) {
    const auto entry = answers_.find(ack.packetId);
    if (entry == answers_.end()) return;
    if (entry->second->subscribing != std::is_same_v<Ack, wire::Suback>) return;
    const std::shared_ptr<Answer> answer = answers_.extract(entry).mapped();
    answer->arrived = true;
    if (answer->confirms) {
        outbox_.confirm(*answer->confirms);  // CLI-7: whatever the code
    } else if (ack.reason != Codes::Success) {
        const std::string action = answer->subscribing ? "subscribe to" : "unsubscribe from";
        answer->failure = failure<Refused>("cannot " + action + " '" + answer->filter + "': " +
                                               explain<Codes>(ack.reason, ack.reasonString),
                                           ack.reason);
    } else if (answer->watching && ack.reasonString != kWatchingReason) {  // SUB-10
        answer->failure = failure<Refused>(broker() + " does not offer watching");
        tell<wire::Unsubscribe>(answer->filter);
    }
    if (!answer->restoring) return changed_.notify_all();
    if (answer->failure) notify(answer->failure);
    --unrestored_;
    announceIfRestored();
}

inline void Session::failAnswers(const Failure& why) {
    for (const auto& entry : std::exchange(answers_, {})) {
        entry.second->arrived = true;
        entry.second->failure = why;
    }
}

}  // namespace tbus::detail
