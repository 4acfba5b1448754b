// How stored messages reach their handlers.
//
// A handler that throws is tried again after a pause, and the messages behind it wait. A handler
// may also crash its process. Its message is then the head of its filter's rows in the next run, so
// before such a head is handled, the attempt is counted on disk.
#pragma once

#include "resilient_session.hpp"

namespace tbus::detail::resilient {

// With the mutex held, except for handle().

inline void ResilientSession::park(const std::string& filter, std::size_t size) {
    parkedBytes_[filter] += size;
    unhandledBytes_ += size;
}

inline Time ResilientSession::onTime(Time now) {
    const Time next = LinkedSession::onTime(now);
    const bool isFull = isDelivering_ && isAttached_ && store_->frames->hasInput();
    if (isFull && !posted_.empty()) progress_.moved(now);  // it is the handlers that are slow
    if (!isFull || !posted_.empty() || parkedBytes_.empty()) {
        blockedSince_ = now;
    } else if (now - kClientReplyTime > blockedSince_) {
        blockedSince_ = kNever;  // say it only once
        print("nothing more is delivered, for an earlier run's messages fill the inbox: "
              "subscribe to '" + parkedBytes_.begin()->first + "', or unsubscribe");
    }
    return next;
}

// Whether it had parked rows.
inline bool ResilientSession::unpark(const std::string& filter) {
    const auto entry = parkedBytes_.extract(filter);
    if (!entry) return false;
    unhandledBytes_ -= entry.mapped();
    waker_.wake();
    return true;
}

inline void ResilientSession::onHandlerSet(const std::shared_ptr<Subscription>& subscription) {
    if (!isDelivering_ || !unpark(subscription->filter)) return;
    store_->commit();
    bool isHead = true;
    const Row filter{subscription->filter};
    for (Row& row : store_->file.rows("inbox", "WHERE filter = ? ORDER BY id", filter)) {
        const std::int64_t id = row[0].number();
        if (posted_.count(id) || running_.count(id)) continue;
        if (std::exchange(isHead, false)) crashes_[id] = row[3].number();
        auto packet = std::get<wire::Publish>(wire::decode(std::exchange(row[2], {}).bytes()));
        postAll(packet, {subscription}, true, id);
    }
}

inline void ResilientSession::deliver(wire::Publish& packet, const SubscriptionList& matches,
                                      bool isReassigned) {
    if (matches.empty()) return;
    const Bytes data = wire::encode(packet);
    SubscriptionList ready;
    for (const auto& match : matches) {
        if (match->handler && isDelivering_) {
            ready.push_back(match);
        } else {
            store_->addToInbox(match->filter, data);
            park(match->filter, sizeof(Delivery) + data.size());
        }
    }
    std::int64_t lastRow = 0;
    for (const auto& match : ready) lastRow = store_->addToInbox(match->filter, data);
    postAll(packet, ready, isReassigned, lastRow + 1 - static_cast<std::int64_t>(ready.size()));
}

inline void ResilientSession::post(std::shared_ptr<Delivery> delivery) {
    posted_[delivery->row] = delivery.get();
    Session::post(std::move(delivery));
}

inline void ResilientSession::replayDue() {
    for (const Row& row : store_->file.rows("failed", "WHERE due ORDER BY id")) {
        const std::int64_t id = row[0].number();
        const std::string& filter = row[2].text();
        auto packet = std::get<wire::Publish>(wire::decode(row[3].bytes()));
        const auto known = subscriptions_.find(filter);
        try {
            if (row[2].isNull()) {
                checkLimits(*packet.topic, row[3].bytes().size());
                send(row[3].bytes());
            } else if (known != subscriptions_.end()) {
                deliver(packet, {known->second}, false);
            } else {
                deliver(packet, {std::make_shared<Subscription>(filter, nullptr, Role{})}, false);
            }
            store_->removeFailed(id);
        } catch (const InvalidArgument& error) {
            print("the failed message " + std::to_string(id) + " stays: " + error.what());
            store_->file.update("failed", id, "due", false);
            store_->file.update("failed", id, "why", fitted(error.what()));
        }
    }
}

inline bool ResilientSession::isPosted(const Delivery& delivery) const {
    const auto entry = posted_.find(delivery.row);
    return entry != posted_.end() && entry->second == &delivery;
}

inline void ResilientSession::handle(Delivery& delivery) {
    if (std::exchange(delivery.started, true)) return;
    Lock lock(mutex_);
    if (!isPosted(delivery)) return delivery.exchange ? conclude(lock, delivery, {}) : void();
    running_.insert(delivery.row);
    try {
        handleStored(lock, delivery);
        store_->commit();
    } catch (const StoreError& error) {
        // While online, the connection fails too, which reports it.
        if (isOffline()) notify(failure<StoreError>(error.what()));
        onLeaving();
        waker_.wake();
    }
    if (isPosted(delivery)) posted_.erase(delivery.row);
    running_.erase(delivery.row);
    crashes_.erase(delivery.row);
    closeStoreIfUnused();
}

// The response and the deletion of the row are one commit, which comes before the next message.
inline void ResilientSession::handleStored(Lock& lock, Delivery& delivery) {
    constexpr double kFirstPause = 0.02, kPauseFactor = 3, kLongestPause = 30;  // seconds
    const TaskQueue& queue = *delivery.subscription->queue;
    const ReceivedMessage& message = delivery.message;
    const auto isWanted = [&] {
        return (queue.isShared && !message.isRequest()) || (!queue.closed && !message.isCanceled());
    };
    Reply reply;
    std::optional<std::string> whyFailed;
    bool isKept = false;  // for the next run
    if (hasCrashedTooOften(delivery.row)) {
        whyFailed = "the process ended in its handler, again and again";
    }
    double pause = kFirstPause;
    for (unsigned attempt = 1; !whyFailed && !isKept && isWanted(); ++attempt) {
        lock.unlock();
        reply = runHandler(delivery);
        lock.lock();
        if (!reply.thrown || reply.error) break;  // an error reply tells the requester
        if (reply.thrown->deliberate || attempt >= mostAttempts()) {
            whyFailed = reply.thrown->text;
        } else {
            const Time next = after(Clock::now(), pause);
            isKept = changed_.wait_until(lock, next, [&] { return !isPosted(delivery); });
            pause = std::min(pause * kPauseFactor, kLongestPause);
        }
    }
    const bool hasAnswer = reply.response || reply.error;
    if (delivery.exchange) conclude(lock, delivery, std::move(reply));
    // The answer came too late for this run, but its requester is still waiting.
    isKept |= hasAnswer && !isUsable() && store_->isConnected() && !store_->frames->isClosing();
    if (isKept) return store_->file.update("inbox", delivery.row, "attempts", 0, Sync::No);
    if (whyFailed) keepAsFailed(delivery, *whyFailed);
    store_->file.write("DELETE FROM inbox WHERE id = ?", {delivery.row}, Sync::No);
}

// If not, and it is a head from an earlier run, this counts the attempt.
inline bool ResilientSession::hasCrashedTooOften(std::int64_t row) {
    const auto entry = crashes_.find(row);
    if (entry == crashes_.end()) return false;
    if (entry->second >= mostAttempts()) return true;
    store_->file.update("inbox", row, "attempts", entry->second + 1, Sync::No);
    store_->commit();
    return false;
}

inline void ResilientSession::keepAsFailed(const Delivery& delivery, const std::string& why) {
    store_->commit();
    for (const Row& row : store_->file.rows("inbox", "WHERE id = ?", {delivery.row})) {
        const auto packet = std::get<wire::Publish>(wire::decode(row[2].bytes()));
        print("a message to '" + packet.topic->substr(0, 200) + "' is kept as failed, id " +
              std::to_string(store_->addFailed(row[1], packet, why)) + ": " + why);
    }
}

}  // namespace tbus::detail::resilient
