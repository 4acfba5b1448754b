// A Session whose messages are on disk until their handlers have returned, or have failed for good.
//
// A message has a row in the inbox for each filter that it matches. If the filter has a handler,
// the row is also *posted* to it. If not, as with a filter of an earlier run, the row is *parked*
// until subscribe(). Both kinds count towards Options::maxUnhandledBytes, which bounds the file.
#pragma once

#include "link_life.hpp"

namespace tbus::detail::resilient {

class ResilientSession final : public LinkedSession {
public:
    ResilientSession(std::string clientId, const std::vector<Endpoint>& endpoints, Options options)
        : LinkedSession(std::move(clientId), endpoints, std::move(options)),
          firstBroker_(endpoints.front()) {}

    std::uint64_t published() override {
        return withStore([&] { return store_->file.drafted(); });
    }

    std::vector<FailedMessage> failedMessages() override {
        return withStore([&] { return store_->failed(); });
    }

    std::size_t replayFailed(const Ids& ids) override {
        return withStore([&] {
            const auto chosen = store_->chooseFailed(ids);
            for (const std::int64_t id : chosen) store_->file.update("failed", id, "due", true);
            store_->commit();
            if (isUsable()) replayDue();
            return chosen.size();
        });
    }

    std::size_t discardFailed(const Ids& ids) override {
        return withStore([&] {
            const auto chosen = store_->chooseFailed(ids);
            for (const std::int64_t id : chosen) store_->removeFailed(id);
            return chosen.size();
        });
    }

private:
    enum : std::int64_t { kGranted = 1, kListening = 2 };  // the bits of a filter's state on disk

    // The store is open while the client is connected or a handler runs, otherwise only briefly.
    void openStore() {
        if (store_) return store_->commit();
        store_ = std::make_unique<ClientStore>(clientId_, firstBroker_, options_);
        if (!store_->file.warning().empty()) print(store_->file.warning());
    }

    template <class Action>
    std::invoke_result_t<Action> withStore(Action action) {
        const Lock lock(mutex_);
        try {
            openStore();
            auto result = action();
            store_->commit();
            closeStoreIfUnused();
            return result;
        } catch (...) {
            closeStoreIfUnused();
            throw;
        }
    }

    void closeStoreIfUnused() {
        if (!store_ || !isOffline() || !running_.empty()) return;
        try {
            store_->commit();
            if (!isOnDisk()) return;
        } catch (const StoreError&) {
            // It has been reported, and the file has the last commit.
        }
        store_.reset();
    }

    void onConnecting() override try {
        openStore();
        LinkedSession::onConnecting();
        loadInbox();
    } catch (...) {
        closeStoreIfUnused();
        throw;
    }

    void loadInbox() {
        for (const auto& entry : std::exchange(parkedBytes_, {})) unhandledBytes_ -= entry.second;
        const char* sizes = "SELECT filter, sum(length(packet) + ?) FROM inbox GROUP BY filter";
        for (const Row& row : store_->file.read(sizes, {sizeof(Delivery)})) {
            park(row[0].text(), static_cast<std::size_t>(row[1].number()));
        }
        for (const Row& row : store_->file.rows("filters")) {
            const std::string& filter = row[1].text();
            const Role role = startsWith(filter, kWatchPrefix) ? Role::Watching
                              : row[2].number() & kListening   ? Role::Listening
                                                               : Role::Answering;
            const auto known = std::make_shared<Subscription>(filter, nullptr, role);
            known->queue = queueFor(filter);
            known->isGranted = row[2].number() & kGranted;
            anyExtendedFilter_ |= known->isExtended;
            anyWatching_ |= role == Role::Watching;
            subscriptions_[filter] = known;
        }
    }

    void onOnline(bool again) override {
        if (again) return LinkedSession::onOnline(true);
        // The filters may be those of a session that this run has had to finish.
        if (!store_->isConnected()) subscriptions_.clear();
        LinkedSession::onOnline(false);
        for (const auto& entry : subscriptions_) wantsLabels_ |= entry.second->isExtended;
        isDelivering_ = true;
        replayDue();
    }

    void onLeaving() override {
        isDelivering_ = false;
        posted_.clear();
        changed_.notify_all();
    }

    void onOffline(const Failure& why) override {
        onLeaving();
        Session::onOffline(why);
        closeStoreIfUnused();
    }

    // The filters stay until the client is offline, so that whatever it acknowledges is stored.
    Failure stop(Bytes lastPacket, KeepSession keep) override {
        const bool keepsSession = keep == KeepSession::Yes && isOnDisk();
        SubscriptionList ended;
        Lock lock(mutex_);
        if (!keepsSession && isUsable()) finishSharedMessages(lock, ended);
        onLeaving();
        if (isUsable() && !workers_->isCurrentThread()) {
            lock.unlock();
            workers_->waitUntilAllIdle(Clock::now() + kGraceTime);
            lock.lock();
        }
        if (isUsable()) {
            if (!keepsSession) send(std::move(lastPacket));
            leave(failure<Disconnected>("the client has disconnected"), keepsSession);
        } else if (!isEnding()) {
            abandoned_ = true;
        }
        waitUntilClosed(lock);
        if (isOffline()) endSubscriptions(ended);
        return std::exchange(unreportedLoss_, {}).why;
    }

    void onFilterChanged(const std::string& filter) override {
        if (!isUsable()) return;
        const auto entry = subscriptions_.find(filter);
        if (entry == subscriptions_.end()) {
            return store_->file.write("DELETE FROM filters WHERE filter = ?", {filter});
        }
        const Subscription& known = *entry->second;
        const std::int64_t state = kGranted * (known.isGranted && !known.isUnsubscribed) +
                                   kListening * (known.role != Role::Answering);
        store_->file.put("filters", {kSessionRow, filter, state});
    }

    // A shared filter's handler still finishes what it was given.
    void onUnsubscribing(const std::string& filter) override {
        if (!isUsable()) return;
        onFilterChanged(filter);
        if (unpark(filter) || !sharedFilter(filter)) {
            store_->file.write("DELETE FROM inbox WHERE filter = ?", {filter});
        }
    }

    // In inbox.hpp.
    void park(const std::string& filter, std::size_t size);
    Time onTime(Time now) override;
    bool unpark(const std::string& filter);
    void onHandlerSet(const std::shared_ptr<Subscription>& subscription) override;
    void deliver(wire::Publish& packet, const SubscriptionList& matches,
                 bool isReassigned) override;
    void post(std::shared_ptr<Delivery> delivery) override;
    void replayDue();
    void handle(Delivery& delivery) override;
    void handleStored(Lock& lock, Delivery& delivery);
    bool isPosted(const Delivery& delivery) const;
    bool hasCrashedTooOften(std::int64_t row);
    void keepAsFailed(const Delivery& delivery, const std::string& why);
    unsigned mostAttempts() const { return options_.handlerAttempts.value_or(5); }

    const Endpoint firstBroker_;
    bool isDelivering_ = false;
    Time blockedSince_;  // by parked rows
    std::map<std::string, std::size_t> parkedBytes_;  // by filter
    std::map<std::int64_t, const Delivery*> posted_;  // by row; any other Delivery is void
    std::set<std::int64_t> running_;                  // rows
    std::map<std::int64_t, std::int64_t> crashes_;    // by row, for a head from an earlier run
};

}  // namespace tbus::detail::resilient
