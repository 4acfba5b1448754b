// How a Session runs the application's code.
#pragma once

#include "session.hpp"

namespace tbus::detail {

// With the mutex held.

inline void Session::post(std::shared_ptr<Delivery> delivery) {
    const ReceivedMessage& received = delivery->message;
    const std::size_t size = sizeof(Delivery) + received.payload_.size() + received.topic_.size();
    const std::shared_ptr<TaskQueue> queue = delivery->subscription->queue;
    const bool isSharedMessage = queue->isShared && !received.isRequest();
    ++arrivals_;
    unhandledBytes_ += size;
    if (isSharedMessage) ++unhandledSharedMessages_;
    auto task = [self = shared_from_this(), delivery = std::move(delivery), size, isSharedMessage] {
        self->handle(*delivery);
        if (self->unhandledBytes_.fetch_sub(size) > self->options_.maxUnhandledBytes) {
            self->waker_.wake();
        }
        if (isSharedMessage && --self->unhandledSharedMessages_ == 0) {
            const Lock lock(self->mutex_);
            self->changed_.notify_all();
        }
    };
    workers_->post(queue, std::move(task));
}

// A handler may be waiting for a request that it must answer itself. This lets await() find it.
inline void Session::offerToOwnCaller(const Exchange& exchange) {
    const auto own = requests_.find(exchange.key.second);
    if (!own || exchange.isSettled()) return;
    const auto delivery = exchange.awaited().lock();
    if (!delivery || own->topic != delivery->message.topic_) return;
    own->ownCopy = delivery;
    own->ownQueue = delivery->subscription->queue.get();
    if (own->awaitedInHandler) own->changed.notify_all();
}

// On the workers' threads, without the mutex.

inline void Session::handle(Delivery& delivery) {
    if (std::exchange(delivery.started, true)) return;
    TaskQueue& queue = *delivery.subscription->queue;
    const ReceivedMessage& received = delivery.message;
    const bool isSharedMessage = queue.isShared && !received.isRequest();
    Reply reply;
    if (isSharedMessage && queue.abandoned) {
        print("a handler destroyed its client, which lost a message on '" + received.topic_ + "'");
    } else if (isSharedMessage || (!queue.closed && !received.isCanceled())) {
        reply = runHandler(delivery);
    }
    if (!delivery.exchange) return;
    Lock lock(mutex_);
    conclude(lock, delivery, std::move(reply));
}

inline std::string textOf(const std::exception_ptr& error) {
    try {
        std::rethrow_exception(error);
    } catch (const std::exception& known) {
        return known.what();
    } catch (...) {
        return "a handler threw something that is no std::exception";
    }
}

inline Reply Session::runHandler(Delivery& delivery) {
    const unsigned generation = Forks::generation();
    ReceivedMessage& received = delivery.message;
    received.hasResponse_ = false;  // a session may run it again
    TaskQueue* const outerQueue = std::exchange(currentQueue_, delivery.subscription->queue.get());
    Reply reply;
    std::exception_ptr unreported;
    try {
        delivery.subscription->handler(&received);
        currentQueue_ = outerQueue;
        Forks::exitIfInherited(generation);
        if (!delivery.exchange || !received.hasResponse_) return {};
        wire::Publish packet;  // CLI-3
        packet.response = true;
        packet.priority = received.priority_;
        packet.responseDestination = delivery.exchange->key.first;
        packet.packetId = delivery.exchange->key.second;
        packet.payload = std::move(received.response_);
        Bytes response = wire::encode(packet);
        checkSize(response.size());
        return {std::move(response), std::nullopt};
    } catch (...) {
        currentQueue_ = outerQueue;
        Forks::exitIfInherited(generation);
        Lock lock(mutex_);
        const bool canReply = delivery.exchange && errorReplies_.isConfirmed();
        lock.unlock();
        const ErrorReply error = ErrorReply::current();
        const ErrorReply thrown{textOf(std::current_exception()), error.deliberate};
        // An exception that the handler threw for the requester is not reported to onError.
        if (!canReply || !error.deliberate) unreported = std::current_exception();
        reply = {std::nullopt, canReply ? std::optional(error) : std::nullopt, thrown};
    }
    if (unreported) report(std::move(unreported));
    return reply;
}

inline void Session::conclude(Lock& lock, const Delivery& delivery, Reply reply) {
    Exchange& exchange = *delivery.exchange;
    reply = exchange.end(delivery, std::move(reply));
    try {
        if (reply.response || reply.error) waitForRoom(lock);
        if (exchange.canceled) reply = {};
        if (reply.response) {
            sendPublish(std::move(*reply.response), Publication::Response, 0);
        } else if (reply.error && errorReplies_.isConfirmed()) {
            send(ErrorReplies::report(exchange.key.first, exchange.key.second, *reply.error));
        }
    } catch (const TimedOut& error) {
        notify(failure<TimedOut>(error.what()));
    } catch (const Error&) {
        // The application has disconnected, or has been told that the connection is lost.
    }
    if (!exchange.isOver()) return offerToOwnCaller(exchange);
    const auto entry = exchanges_.find(exchange.key);
    if (entry != exchanges_.end() && entry->second == delivery.exchange) exchanges_.erase(entry);
}

// On any thread. What the callback throws goes to onError.
inline void Session::notify(std::function<void()> callback) {
    workers_->post(callbackQueue_, [self = shared_from_this(), callback = std::move(callback)] {
        std::exception_ptr error;
        try {
            callback();
        } catch (...) {
            error = std::current_exception();
        }
        if (error) self->report(std::move(error));
    });
}

// Never call it inside a `catch`: two threads would share the exception, and ThreadSanitizer, which
// cannot see how the C++ library counts its owners, would report a race.
inline void Session::report(std::exception_ptr error) {
    const std::string text = textOf(error);
    try {
        std::rethrow_exception(error);
    } catch (const std::exception&) {
    } catch (...) {
        error = std::make_exception_ptr(Error(text));
    }
    if (!options_.onError) return print(text);
    workers_->post(callbackQueue_, [self = shared_from_this(), error = std::move(error)] {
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

inline void Session::log(const std::string& text) const {
    if (options_.logging) print(text);
}

// Control characters are escaped, so that a topic or a broker's text cannot add a line to the log
// or control the terminal.
inline void Session::print(const std::string& text) const {
    std::string line;
    for (const char letter : "tbus " + clientId_ + ": " + text) {
        const auto code = static_cast<unsigned char>(letter);
        char escape[5];
        std::snprintf(escape, sizeof escape, code < 0x20 || code == 0x7F ? "\\x%02x" : "%c", code);
        line += escape;
    }
    std::fprintf(stderr, "%s\n", line.c_str());
}

}  // namespace tbus::detail
