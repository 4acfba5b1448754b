// How a Session connects, makes sure that its messages have arrived, and ends.
#pragma once

#include <set>

#include "session_subscribing.hpp"

namespace tbus::detail {

inline void Session::connect(bool cleanStart, std::uint16_t keepAlive) {
    wire::Connect greeting;
    greeting.cleanStart = cleanStart;
    greeting.keepAlive = keepAlive;
    greeting.clientId = clientId_;
    if (clientId_.empty()) invalid("the client id", "may not be empty");
    if (!isUtf8(clientId_)) invalid("the client id", "is not valid UTF-8");

    Subscriptions ended;
    Lock lock(mutex_);
    if (destroyed_) throw Disconnected("the client is being destroyed");
    if (!isOffline()) invalid("the client", "is connected or connecting already");
    // What a lost connection has brought is still handled.
    ended = subscriptions_;
    for (const auto& [filter, subscription] : ended) remove(filter, subscription);
    if (cleanStart) requests_.cancelAll();  // REQ-7
    untoldLoss_.endedSession = false;
    const unsigned before = owner_.exchange(Forks::generation());
    try {
        open(lock, std::move(greeting));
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
    disconnect(wire::DisconnectReason::Normal, "");
}

inline void Session::disconnect(std::uint16_t reason, const std::string& text) {
    wire::Disconnect farewell;
    farewell.reason = reason;
    if (!text.empty()) farewell.reasonString = text;
    const Failure why = stop(wire::encode(farewell));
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
    if (const Failure why = stop(wire::encode(wire::Disconnect()))) notify(why);
    // The rest of its lane would run after the client, which that handler uses, has gone.
    if (workers_->isCurrentThread() && currentLane_) currentLane_->abandoned = true;
    workers_->drain();
}

// Says why, if what was published has been lost.
inline Failure Session::stop(Bytes farewell) {
    Takers ended;
    Lock lock(mutex_);
    finishSharedMessages(lock, ended);
    endSubscriptions(ended);
    if (isOnline() && !workers_->isCurrentThread()) {
        lock.unlock();
        workers_->waitUntilAllIdle(Clock::now() + kGraceTime);
        lock.lock();
    }
    const Failure whyUnsent = close(lock, std::move(farewell));
    if (isOffline()) endSubscriptions(ended);
    const UntoldLoss loss = std::exchange(untoldLoss_, {});
    return loss.failsDisconnect ? loss.why : whyUnsent;
}

// Everything below is called with the mutex held.

// CLI-7
inline std::shared_ptr<Session::Answer> Session::askToConfirm() {
    const auto answer = ask<wire::Unsubscribe>(std::string(kFlushFilter));
    answer->confirms = outbox_.mark();
    return answer;
}

inline void Session::flush(Lock& lock, Time deadline) {
    const bool inHandler = workers_->isCurrentThread();
    for (std::shared_ptr<Answer> answer;;) {
        if (untoldLoss_.why) std::exchange(untoldLoss_, {}).why();
        if (answer && answer->arrived && !answer->failure) return;
        checkUsable();
        const auto canAsk = [&] { return isOnline() && !outbox_.holdsMessages(); };
        answer = canAsk() ? askToConfirm() : nullptr;
        const auto settled = [&] {
            return answer ? answer->arrived : canAsk() || !isUsable() || untoldLoss_.why;
        };
        handlersAwaitingAnswers_ += inHandler;
        const bool inTime = waitUntil(changed_, lock, deadline, settled);
        handlersAwaitingAnswers_ -= inHandler;
        if (!inTime) throw TimedOut(broker() + " has not confirmed all that was sent in time");
    }
}

// The handlers stay, since the UNSUBACK of a plain filter may overtake its last messages.
inline void Session::finishWork(Lock& lock, Time deadline) {
    for (const auto& [filter, subscription] : subscriptions_) {
        if (isOnline() && !subscription->isRetiring) askToUnsubscribe(filter);
        subscription->isRetiring = true;
    }
    const auto isQuiet = [&] { return answers_.empty() && !requests_.anyOpen(); };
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

// Nobody else will get them. The broker hands the requests to another member as we disconnect.
inline void Session::finishSharedMessages(Lock& lock, Takers& ended) {
    Subscriptions shared;
    std::vector<std::shared_ptr<Answer>> answers;
    for (const auto& [filter, subscription] : subscriptions_) {
        if (!subscription->lane->isShared) continue;
        if (isOnline()) answers.push_back(askToUnsubscribe(filter));
        subscription->isRetiring = subscription->lane->closed = true;
        shared[filter] = ended.emplace_back(subscription);
    }
    for (const auto& answer : answers) {
        if (awaitAnswer(lock, *answer) && !answer->arrived) break;
    }
    for (const auto& [filter, subscription] : shared) remove(filter, subscription);
    // A shared filter's handler would wait for itself, so its lane goes on afterwards.
    if (workers_->isCurrentThread() && currentLane_ && currentLane_->isShared) return;
    changed_.wait(lock, [&] { return unhandledSharedMessages_ == 0; });
}

inline void Session::endSubscriptions(Takers& ended) {
    for (const auto& entry : std::exchange(subscriptions_, {})) {
        ended.emplace_back(entry.second)->lane->closed = true;
    }
    for (const auto& entry : std::exchange(finishingLanes_, {})) {
        if (const auto lane = entry.second.lock()) lane->closed = true;
    }
}

// CLI-8: keeps short the list of messages that a loss would leave in doubt. Says when it is next
// wanted.
inline Time Session::confirmInTime(Time now) {
    if (!options_.reconnect || !isOnline() || outbox_.unconfirmed() == 0) return kNever;
    if (confirmation_ && !confirmation_->arrived) return kNever;
    if (now < nextConfirmation_) return nextConfirmation_;
    confirmation_ = askToConfirm();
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
    if (!failsDisconnect && (hasCallback || untoldLoss_.failsDisconnect)) return;
    const Failure why = [cause = loss.why, text] {
        try {
            cause();
        } catch (const TimedOut& error) {
            throw TimedOut(error.what() + ("; " + text));
        } catch (const Error& error) {
            throw Disconnected(error.what() + ("; " + text), error.reason());
        }
    };
    untoldLoss_ = {why, failsDisconnect, isOffline()};
}

}  // namespace tbus::detail
