// What a Session does with the broker's packets, and how it runs the application's code.
#pragma once

#include "session.hpp"

namespace tbus::detail {

// On the connection's thread, with the mutex held.

inline void Session::onOnline(bool again) {
    log("connected to " + broker());
    if (options_.errorReplies) {
        errorReplies_.optIn(ask<wire::Subscribe>(std::string(kErrorsTopic))->id);
    }
    if (!again) return;
    unrestored_ = subscriptions_.size();
    for (const auto& entry : subscriptions_) ask<wire::Subscribe>(entry.first)->restoring = true;
    announceIfRestored();
}

inline void Session::announceIfRestored() {
    if (unrestored_ == 0 && options_.onReconnected) notify([this] { options_.onReconnected(); });
}

inline void Session::onLost(const Failure& why) {
    failAnswers(why);
    if (destroyed_) return;
    notify([this, why] {
        try {
            why();
        } catch (const Error& error) {
            options_.onConnectionLost ? options_.onConnectionLost(error) : print(error.what());
        }
    });
}

inline void Session::onRetryRefused(const Failure& why) {
    if (!destroyed_) notify(why);
}

inline void Session::onOffline(const Failure& why) {
    log("offline");
    failAnswers(why);
    requests_.failWatched(why);
    for (const auto& entry : cancelFlags_) *entry.second = true;
}

inline void Session::failAnswers(const Failure& why) {
    for (const auto& entry : std::exchange(answers_, {})) {
        entry.second->arrived = true;
        entry.second->failure = why;
    }
}

inline Time Session::onTime(Time now) {
    if (requests_.full() && requests_.nextDeadline() <= now) changed_.notify_all();
    requests_.expire(now);
    return requests_.nextDeadline();
}

// The answer that a handler waits for may lie behind the backlog, so it gets some leeway.
inline bool Session::isCongested() const {
    const bool expecting = requests_.anyOpen() || !answers_.empty();
    return unhandledBytes_ / (expecting ? 2 : 1) > options_.maxUnhandledBytes;
}

// CLI-5: what is not expected is ignored.
inline void Session::onPacket(wire::Packet& packet) {
    if (auto* publish = std::get_if<wire::Publish>(&packet)) {
        onPublish(*publish);
    } else if (const auto* reqack = std::get_if<wire::Reqack>(&packet)) {
        onRequestState(*reqack);
    } else if (const auto* suback = std::get_if<wire::Suback>(&packet)) {
        onAnswer<wire::extended::SubackReason>(*suback);
        if (errorReplies_.takeSuback(*suback) && !subscriptions_.count(std::string(kErrorsTopic))) {
            ask<wire::Unsubscribe>(std::string(kErrorsTopic));
        }
    } else if (const auto* unsuback = std::get_if<wire::Unsuback>(&packet)) {
        onAnswer<wire::UnsubackReason>(*unsuback);
    }
}

template <class Codes, class Ack>
void Session::onAnswer(const Ack& ack) {
    const auto entry = answers_.find(ack.packetId);
    if (entry == answers_.end()) return;
    if (entry->second->subscribing != std::is_same_v<Ack, wire::Suback>) return;
    const std::shared_ptr<Answer> answer = answers_.extract(entry).mapped();
    answer->arrived = true;
    if (ack.reason != Codes::Success) {
        const std::string action = answer->subscribing ? "subscribe to" : "unsubscribe from";
        answer->failure = failure<Refused>("cannot " + action + " '" + answer->filter + "': " +
                                               explain<Codes>(ack.reason, ack.reasonString),
                                           ack.reason);
    }
    if (!answer->restoring) return changed_.notify_all();
    if (answer->failure) notify(answer->failure);
    --unrestored_;
    announceIfRestored();
}

inline void Session::onRequestState(const wire::Reqack& packet) {
    if (packet.requestState == wire::RequestState::DeletedFromStorage) {
        const char* why = "the broker dropped the request from its full store";
        endRequest(packet.packetId, {{}, failure<RequestEvicted>(why, packet.requestState)});
    } else if (packet.requestState == wire::RequestState::Canceled) {
        const RequestKey key{packet.responseDestination.value_or(""), packet.packetId};
        const auto entry = cancelFlags_.find(key);
        if (entry != cancelFlags_.end()) *entry->second = true;
    } else if (const auto request = requests_.find(packet.packetId)) {
        const Failure why = errorReplies_.failureOf(packet, request->topic);
        if (why) endRequest(packet.packetId, {{}, why});
    }
}

inline void Session::onPublish(wire::Publish& packet) {
    if (packet.response) return endRequest(*packet.packetId, {std::move(packet.payload), nullptr});
    if (errorReplies_.takeConfirmation(packet)) return;
    const auto takers = matching(subscriptions_, *packet.topic, anyExtendedFilter_);
    if (takers.empty()) return;
    auto delivery = std::make_shared<Delivery>(
        Delivery{{std::move(packet.payload), std::move(*packet.topic)}, takers.front(), {}});
    ReceivedMessage& received = delivery->message;
    received.priority_ = packet.priority;

    if (packet.request && packet.responseDestination) {
        // Only the most specific handler gets a request, so that it has one response.
        delivery->key = {*packet.responseDestination, *packet.packetId};
        received.canceled_ = std::make_shared<std::atomic<bool>>(false);
        const auto older = std::exchange(cancelFlags_[delivery->key], received.canceled_);
        if (older) *older = true;  // its response would be taken for the newer request's
        const auto own = requests_.find(*packet.packetId);
        if (own && own->topic == received.topic_) {
            own->ownCopy = delivery;
            own->ownLane = takers.front()->lane.get();
            if (own->awaitedInHandler) own->changed.notify_all();
        }
    } else {
        for (std::size_t index = 1; index < takers.size(); ++index) {
            post(std::make_shared<Delivery>(Delivery{received, takers[index], {}}));
        }
    }
    post(std::move(delivery));
}

inline void Session::endRequest(std::uint16_t id, Outcome outcome) {
    if (requests_.full()) changed_.notify_all();
    requests_.end(id, std::move(outcome));
}

inline void Session::complete(std::shared_ptr<Request> request) {
    workers_->post(completionLane_, [request = std::move(request)] {
        std::exchange(request->completion, nullptr)(*request->outcome);
    });
}

inline void Session::post(std::shared_ptr<Delivery> delivery) {
    const ReceivedMessage& received = delivery->message;
    const std::size_t size = sizeof(Delivery) + received.payload_.size() + received.topic_.size();
    const std::shared_ptr<Lane> lane = delivery->subscription->lane;
    unhandledBytes_ += size;
    workers_->post(lane, [self = shared_from_this(), delivery = std::move(delivery), size] {
        self->handle(*delivery);
        if (self->unhandledBytes_.fetch_sub(size) > self->options_.maxUnhandledBytes) {
            self->waker_.wake();
        }
    });
}

// On the workers' threads, without the mutex.

inline void Session::handle(Delivery& delivery) {
    if (std::exchange(delivery.started, true)) return;
    const Subscription& subscription = *delivery.subscription;
    ReceivedMessage& received = delivery.message;
    const Lane* outerLane = std::exchange(currentLane_, subscription.lane.get());
    try {
        if (!subscription.lane->closed && !received.isCanceled()) {
            subscription.handler(&received);
            if (received.isRequest()) respond(delivery);
        }
    } catch (...) {
        if (!tellRequester(delivery)) report(std::current_exception());
    }
    currentLane_ = outerLane;
    if (!received.isRequest()) return;
    const Lock lock(mutex_);
    const auto entry = cancelFlags_.find(delivery.key);
    if (entry != cancelFlags_.end() && entry->second == received.canceled_) {
        cancelFlags_.erase(entry);
    }
}

// CLI-3
inline void Session::respond(Delivery& delivery) {
    wire::Publish packet;
    packet.response = true;
    packet.priority = delivery.message.priority_;
    packet.responseDestination = delivery.key.first;
    packet.packetId = delivery.key.second;
    packet.payload = std::move(delivery.message.response_);
    Bytes encoded = wire::encode(packet);
    Lock lock(mutex_);
    try {
        waitForRoom(lock);
    } catch (const Disconnected&) {
        return;  // the application has asked for this, or has been told
    }
    if (!delivery.message.isCanceled()) sendPublish(std::move(encoded));
}

// While handling what a handler threw. True if that was meant for the requester, and has gone out.
inline bool Session::tellRequester(const Delivery& delivery) {
    if (!options_.errorReplies || !delivery.message.isRequest()) return false;
    const Excuse excuse = Excuse::current();
    Lock lock(mutex_);
    try {
        waitForRoom(lock);
    } catch (const Error&) {
        return false;
    }
    if (!errorReplies_.isConfirmed() || delivery.message.isCanceled()) return false;
    send(ErrorReplies::report(delivery.key.first, delivery.key.second, excuse));
    return excuse.deliberate;
}

// On any thread. What the callback throws goes to onError.
inline void Session::notify(std::function<void()> callback) {
    workers_->post(noticeLane_, [self = shared_from_this(), callback = std::move(callback)] {
        try {
            callback();
        } catch (...) {
            self->report(std::current_exception());
        }
    });
}

inline void Session::report(std::exception_ptr error) {
    std::string text;
    try {
        std::rethrow_exception(error);
    } catch (const std::exception& known) {
        text = known.what();
    } catch (...) {
        text = "a handler threw something that is no std::exception";
        error = std::make_exception_ptr(Error(text));
    }
    if (!options_.onError) return print(text);
    workers_->post(noticeLane_, [self = shared_from_this(), error = std::move(error)] {
        try {
            std::rethrow_exception(error);
        } catch (const std::exception& known) {
            try {
                self->options_.onError(known);
            } catch (...) {
                self->print(std::string("onError threw while told of: ") + known.what());
            }
        }
    });
}

}  // namespace tbus::detail
