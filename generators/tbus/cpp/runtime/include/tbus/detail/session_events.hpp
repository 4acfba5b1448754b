// What a Session does with the broker's packets: on the connection's thread, with the mutex held.
#pragma once

#include "session_subscribing.hpp"

namespace tbus::detail {

inline void Session::onOnline(bool again) {
    log("connected to " + broker());
    if (options_.errorReplies) {
        errorReplies_.optIn(sendTracked<wire::Subscribe>(std::string(kErrorsTopic))->id);
    }
    wantsLabels_ = false;
    if (again) restoreSubscriptions();
}

inline void Session::onLost(const Failure& why) {
    failPendingAcks(why);
    for (const std::uint16_t id : outbox_.heldRequests()) {
        const auto request = requests_.find(id);
        if (!request || request->outcome) outbox_.withdraw(id);
    }
    announceLoss(why);
}

inline void Session::announceLoss(const Failure& why) {
    if (destroyed_ || std::exchange(isLossAnnounced_, true)) return;
    notify([this, why] {
        try {
            why();
        } catch (const Error& error) {
            options_.onConnectionLost ? options_.onConnectionLost(error) : print(error.what());
        }
    });
}

inline void Session::onFirstRetry(const Failure& why) { print(textOf(why) + "; trying again"); }

inline void Session::onRetryRefused(const Failure& why) {
    if (!destroyed_) notify(why);
}

inline void Session::onOffline(const Failure& why) {
    log("offline");
    failPendingAcks(why);
    requests_.failAwaited(why);
    for (const auto& entry : exchanges_) entry.second->canceled = true;
}

inline Time Session::onTime(Time now) {
    requests_.expire(now);
    return std::min(requests_.nextDeadline(), flushIfDue(now));
}

// Whether to stop reading because the handlers are behind. The packet that someone waits for may
// come after the backlog. So the limit doubles while a response or an acknowledgement is due, and
// is lifted while a handler waits for an acknowledgement.
inline bool Session::isCongested() const {
    if (handlersAwaitingAcks_ > 0 || outbox_.keepsTooMuch()) return false;
    const bool expecting = requests_.anyOpen() || !pendingAcks_.empty();
    return unhandledBytes_ / (expecting ? 2 : 1) > options_.maxUnhandledBytes;
}

// CLI-5: what is not expected is ignored.
inline void Session::onPacket(wire::Packet& packet) {
    if (auto* publish = std::get_if<wire::Publish>(&packet)) {
        onPublish(*publish);
    } else if (const auto* reqack = std::get_if<wire::Reqack>(&packet)) {
        onRequestState(*reqack);
    } else if (const auto* suback = std::get_if<wire::Suback>(&packet)) {
        onAck<wire::extended::SubackReason>(*suback);
        if (errorReplies_.takeSuback(*suback) && !subscriptions_.count(std::string(kErrorsTopic))) {
            sendUntracked<wire::Unsubscribe>(std::string(kErrorsTopic));
        }
    } else if (const auto* unsuback = std::get_if<wire::Unsuback>(&packet)) {
        onAck<wire::UnsubackReason>(*unsuback);
    } else if (isAddedPacket(packet) && options_.onPacket && !destroyed_) {
        onAddedPacket(packet);
    }
}

inline void Session::onAddedPacket(wire::Packet& packet) {
    const std::size_t size = sizeof packet + wire::encode(packet).size();
    unhandledBytes_ += size;
    notify([this, size, packet = std::move(packet)] {
        if (unhandledBytes_.fetch_sub(size) > options_.maxUnhandledBytes) waker_.wake();
        options_.onPacket(packet);
    });
}

inline void Session::onRequestState(const wire::Reqack& packet) {
    if (packet.requestState == wire::RequestState::DeletedFromStorage) {
        const char* why = "the broker dropped the request from its full store";
        requests_.end(packet.packetId, {{}, failure<RequestEvicted>(why, packet.requestState)});
    } else if (packet.requestState == wire::RequestState::Canceled) {
        const auto entry =
            exchanges_.find({packet.responseDestination.value_or(""), packet.packetId});
        if (entry != exchanges_.end()) entry->second->canceled = true;
    } else if (const auto request = requests_.find(packet.packetId)) {
        const Failure why = errorReplies_.failureOf(packet, request->topic);
        if (why) requests_.end(packet.packetId, {{}, why});
    }
}

inline void Session::onPublish(wire::Publish& packet) {
    if (packet.response)
        return requests_.end(*packet.packetId, {std::move(packet.payload), nullptr});
    if (errorReplies_.takeConfirmation(packet)) return;
    const auto label = wantsLabels_ ? takeLabel(*packet.topic) : std::nullopt;
    SubscriptionList matches =
        matching(subscriptions_, *packet.topic, label, anyExtendedFilter_, anyWatching_);
    if (packet.request && !packet.responseDestination) {  // SUB-11
        const auto answers = [](const auto& match) { return match->role == Role::Answering; };
        matches.erase(std::remove_if(matches.begin(), matches.end(), answers), matches.end());
    }
    deliver(packet, matches, label && !label->isForPlainFilters);
}

inline void Session::deliver(wire::Publish& packet, const SubscriptionList& matches,
                             bool isReassigned) {
    postAll(packet, matches, isReassigned, 0);
}

inline void Session::postAll(wire::Publish& packet, const SubscriptionList& matches,
                             bool isReassigned, std::int64_t firstRow) {
    ReceivedMessage received(std::move(packet.payload), std::move(*packet.topic));
    received.priority_ = packet.priority;
    received.request_ = packet.request;
    moveProperties(packet, received.properties_);

    // Every handler is registered with the Exchange before any can end, since ending takes the
    // mutex.
    std::shared_ptr<Exchange> exchange;
    for (const auto& match : matches) {
        auto delivery = std::make_shared<Delivery>(
            Delivery{&match == &matches.back() ? std::move(received) : received, match, nullptr});
        delivery->row = firstRow++;
        if (match->role == Role::Watching) {  // SUB-10
            delivery->message.topic_.erase(0, kWatchPrefix.size());
            delivery->message.request_ = packet.packetId.has_value();
        } else if (match->role == Role::Answering && packet.request && packet.responseDestination) {
            if (!exchange) {
                exchange = exchangeFor({*packet.responseDestination, *packet.packetId},
                                       isReassigned);
            }
            exchange->expect(delivery, match->rank);
            delivery->exchange = exchange;
            delivery->message.canceled_ = {exchange, &exchange->canceled};
        }
        post(std::move(delivery));
    }
    if (exchange) offerToOwnCaller(*exchange);
}

// The broker may reassign a request of a shared filter to this client, which may be working on the
// same request already, through a plain filter.
inline std::shared_ptr<Exchange> Session::exchangeFor(RequestKey key, bool isReassigned) {
    std::shared_ptr<Exchange>& known = exchanges_[key];
    if (known && isReassigned && !known->canceled && !known->isSettled()) return known;
    // An older request with the same key is canceled, or its response would be taken for this
    // one's.
    if (known && !isReassigned) known->canceled = true;
    return known = std::make_shared<Exchange>(std::move(key));
}

}  // namespace tbus::detail
