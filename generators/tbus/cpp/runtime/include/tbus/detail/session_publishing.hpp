// A Session's own messages and requests.
#pragma once

#include "session.hpp"

namespace tbus::detail {

inline void Session::publish(const std::string& topic, Bytes payload, bool priority,
                             std::uint32_t timeout, Properties properties) {
    Bytes packet = wire::encode(message(topic, std::move(payload), priority, timeout, properties));
    Lock lock(mutex_);
    waitToPublish(lock);
    checkLimits(topic, packet.size());
    sendPublish(std::move(packet), Publication::Message, 0);
    if (options_.reconnect && outbox_.unconfirmed() == 1) waker_.wake();  // for flushIfDue()
}

inline std::uint16_t Session::publishRequest(const std::string& topic, Bytes payload, bool priority,
                                             std::uint32_t timeout, Store store,
                                             Completion completion, Properties properties) {
    Lock lock(mutex_);
    const auto request =
        start(lock, message(topic, std::move(payload), priority, timeout, properties), store);
    request->completion = std::move(completion);
    return request->id;
}

inline Bytes Session::request(const std::string& topic, Bytes payload, bool priority,
                              std::uint32_t timeout, Store store, Properties properties) {
    Lock lock(mutex_);
    wire::Publish packet = message(topic, std::move(payload), priority, timeout, properties);
    return await(lock, *start(lock, std::move(packet), store));
}

inline void Session::sendPacket(const wire::Packet& packet) {
    if (!isAddedPacket(packet)) invalid("the packet", "must be one that an extension adds");
    Bytes bytes = wire::encode(packet);
    Lock lock(mutex_);
    waitForRoom(lock);
    waitUntilOnline(lock);
    checkSize(bytes.size());
    send(std::move(bytes));
}

inline Bytes Session::awaitResponse(std::uint16_t id) {
    Lock lock(mutex_);
    requests_.expire(Clock::now());
    const auto request = requests_.find(id);
    if (!request || request->awaited || request->completion) {
        throw InvalidArgument("no request " + std::to_string(id) + " is left to await");
    }
    if (request->outcome) {
        requests_.forget(*request);
    } else if (isOffline()) {
        whyOffline_();
    }
    return await(lock, *request);
}

inline void Session::cancel(std::uint16_t id) {
    const Lock lock(mutex_);
    const auto request = requests_.find(id);
    if (!request || request->outcome) return;
    wire::Reqack packet;  // REQ-4
    packet.packetId = id;
    packet.requestState = wire::RequestState::Canceled;
    packet.responseDestination = clientId_;
    packet.topic = request->topic;
    if (isReachable()) send(wire::encode(packet));
    requests_.end(id, {{}, failure<RequestCanceled>("the request was canceled")});
}

inline wire::Publish Session::message(const std::string& topic, Bytes payload, bool priority,
                                      std::uint32_t timeout, Properties& properties) {
    checkTopic(topic);
    wire::Publish packet;
    packet.topic = topic;
    packet.payload = std::move(payload);
    packet.priority = priority;
    if (timeout > 0) packet.timeout = timeout;
    moveProperties(properties, packet);
    return packet;
}

inline void Session::waitToPublish(Lock& lock) {
    try {
        waitForRoom(lock);
    } catch (const Error&) {
        // This exception reports the loss, unless it goes to a handler, where it may only be
        // logged.
        const bool reportsLoss = isOffline() && unreportedLoss_.endedSession;
        if (reportsLoss && !workers_->isCurrentThread()) unreportedLoss_ = {};
        throw;
    }
}

inline std::shared_ptr<Request> Session::start(Lock& lock, wire::Publish packet, Store store) {
    for (waitToPublish(lock); requests_.full(); waitToPublish(lock)) {
        const auto freed = [&] { return !requests_.full() || isOffline(); };
        if (!changed_.wait_for(lock, kClientReplyTime, freed)) {
            throw TimedOut("every packet id belongs to a request that is still open");
        }
    }
    packet.request = true;
    packet.packetId = requests_.freeId();
    const std::uint32_t timeout = packet.timeout.value_or(kDefaultRequestTimeout);  // CLI-4
    packet.timeout = store == Store::Yes ? timeout : 0;
    Bytes bytes = wire::encode(packet);
    checkLimits(*packet.topic, bytes.size());
    sendPublish(std::move(bytes), Publication::Request, *packet.packetId);
    if (unhandledBytes_ > options_.maxUnhandledBytes) waker_.wake();
    const Time deadline = Clock::now() + std::chrono::seconds(timeout);
    return requests_.open(*packet.packetId, *packet.topic, deadline);
}

inline Bytes Session::await(Lock& lock, Request& request) {
    request.awaited = true;
    request.awaitedInHandler = currentQueue_ != nullptr;
    while (!request.outcome) {
        // A handler that sends a request to its own subscription would wait for itself, so that
        // request is handled here, recursively.
        const bool isOwn = std::exchange(request.ownQueue, nullptr) == currentQueue_;
        auto own = isOwn && currentQueue_ ? request.ownCopy.lock() : nullptr;
        if (!own) {
            request.changed.wait(lock);
            continue;
        }
        lock.unlock();
        handle(*std::exchange(own, nullptr));
        lock.lock();
    }
    return request.outcome->take();
}

inline void Session::onRequestEnded(std::shared_ptr<Request> request) {
    outbox_.withdraw(request->id);
    changed_.notify_all();  // for an id, for room, or for the last request
    if (!request->completion) return;
    workers_->post(completionQueue_, [request = std::move(request)] {
        std::exchange(request->completion, nullptr)(*request->outcome);
    });
}

}  // namespace tbus::detail
