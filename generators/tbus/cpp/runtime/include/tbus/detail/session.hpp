// Subscriptions and requests on top of a Connection. The session_*.hpp files hold its functions.
#pragma once

#include <cstdio>

#include "connection_thread.hpp"
#include "exchange.hpp"

namespace tbus::detail {

// Tasks share ownership of it with the TBusClient, so that a handler can destroy its client.
// Destroying a handler runs the application's code, so the last reference to one is never dropped
// while the mutex is held.
class Session : protected Connection, public std::enable_shared_from_this<Session> {
public:
    Session(std::string clientId, const std::vector<Endpoint>& endpoints, Options options)
        : Connection(endpoints, std::move(options)),
          clientId_(std::move(clientId)),
          requests_([this](std::shared_ptr<Request> ended) { onRequestEnded(std::move(ended)); }) {}

    // The Forks::generation() in which its threads run, or 0 while it has none.
    unsigned owner() const { return owner_.load(std::memory_order_relaxed); }
    bool isInherited() const { return owner() != 0 && owner() != Forks::generation(); }

    bool isConnected() const {
        const Lock lock(mutex_);
        return isOnline() && !isEnding();
    }

    std::string address() const {
        const Lock lock(mutex_);
        return broker();
    }

    std::size_t maxPacket() const { return maxPacket_; }

    // In session_life.hpp.
    void connect(bool cleanStart, std::uint16_t keepAlive);
    void flush(Time deadline);
    void drain(Time deadline);
    void disconnect(std::uint16_t reason, const std::string& text, KeepSession keep);
    void destroy();

    // In session_subscribing.hpp.
    void subscribe(const std::string& filter, Handler handler, Role role);
    void unsubscribe(const std::string& filter);

    // In session_publishing.hpp.
    void publish(const std::string& topic, Bytes payload, bool priority, std::uint32_t timeout,
                 Properties properties);
    std::uint16_t publishRequest(const std::string& topic, Bytes payload, bool priority,
                                 std::uint32_t timeout, Store store, Completion completion,
                                 Properties properties = {});
    Bytes request(const std::string& topic, Bytes payload, bool priority, std::uint32_t timeout,
                  Store store, Properties properties);
    void sendPacket(const wire::Packet& packet);
    Bytes awaitResponse(std::uint16_t id);
    void cancel(std::uint16_t id);

    // Only a ResilientSession has these. No ids mean all.
    using Ids = std::optional<std::vector<std::int64_t>>;
    virtual std::uint64_t published() { hasNoStore(); }
    virtual std::vector<FailedMessage> failedMessages() { hasNoStore(); }
    virtual std::size_t replayFailed(const Ids&) { hasNoStore(); }
    virtual std::size_t discardFailed(const Ids&) { hasNoStore(); }

protected:
    // How long disconnecting lets running handlers finish, so that their responses are sent.
    static constexpr std::chrono::milliseconds kGraceTime{1000};
    // CLI-8: the time between the flushes that a client with Options::reconnect sends by itself.
    static constexpr std::chrono::milliseconds kConfirmationGap{100};

    // A SUBACK or UNSUBACK that the client is waiting for.
    struct PendingAck {
        std::uint16_t id;
        std::string filter;
        bool subscribing;
        bool watching = false;
        bool restoring = false;
        std::optional<std::uint64_t> confirms{};  // of a flush: the Outbox::mark() ahead of it
        bool arrived = false;
        Failure failure = nullptr;
    };

    // Messages were lost, and no call has thrown an exception for that yet.
    struct UnreportedLoss {
        Failure why;
        bool failsDisconnect = false;  // and not only flush()
        bool endedSession = false;     // so a publish that fails reports it
    };

    [[noreturn]] static void hasNoStore() { invalid("this call", "needs a retcp:// address"); }

    // Where a ResilientSession brings its store into step.
    virtual void onConnecting() {}
    virtual void onFilterChanged(const std::string&) {}
    virtual void onHandlerSet(const std::shared_ptr<Subscription>&) {}
    virtual void onUnsubscribing(const std::string&) {}
    virtual void checkLimits(const std::string& /*topic*/, std::size_t size) { checkSize(size); }

    // In session_life.hpp.
    std::shared_ptr<PendingAck> sendFlush();
    void flush(Lock& lock, Time deadline);
    void finishWork(Lock& lock, Time deadline);
    void finishSharedMessages(Lock& lock, SubscriptionList& ended);
    virtual Failure stop(Bytes lastPacket, KeepSession keep);
    void endSubscriptions(SubscriptionList& ended);
    Time flushIfDue(Time now);
    void onUnconfirmed(Loss loss) override;
    void onOversize(std::vector<wire::Publish> unsent) override;

    // In session_subscribing.hpp.
    template <class Packet>
    std::uint16_t sendUntracked(const std::string& filter);
    template <class Packet>
    std::shared_ptr<PendingAck> sendTracked(const std::string& filter);
    std::shared_ptr<PendingAck> sendSubscribe(const std::string& filter, const Subscription& added);
    std::shared_ptr<PendingAck> sendUnsubscribe(const std::string& filter);
    Failure awaitAck(Lock& lock, const PendingAck& pending);
    void declareListening(const std::string& filter, bool was, bool is);
    std::shared_ptr<TaskQueue> queueFor(const std::string& filter);
    void remove(const std::string& filter, const std::shared_ptr<Subscription>& subscription);
    void restoreSubscriptions();
    void announceIfRestored();
    template <class Codes, class Ack>
    void onAck(const Ack& ack);
    void failPendingAcks(const Failure& why);

    // In session_publishing.hpp.
    static wire::Publish message(const std::string& topic, Bytes payload, bool priority,
                                 std::uint32_t timeout, Properties& properties);
    void waitToPublish(Lock& lock);
    std::shared_ptr<Request> start(Lock& lock, wire::Publish packet, Store store);
    Bytes await(Lock& lock, Request& request);
    void onRequestEnded(std::shared_ptr<Request> request);

    // In session_events.hpp.
    void onOnline(bool again) override;
    void onPacket(wire::Packet& packet) override;
    void onLost(const Failure& why) override;
    void announceLoss(const Failure& why);
    void onFirstRetry(const Failure& why) override;
    void onRetryRefused(const Failure& why) override;
    void onOffline(const Failure& why) override;
    Time onTime(Time now) override;
    bool isCongested() const override;
    void onRequestState(const wire::Reqack& packet);
    void onPublish(wire::Publish& packet);
    virtual void deliver(wire::Publish& packet, const SubscriptionList& matches, bool isReassigned);
    void postAll(wire::Publish& packet, const SubscriptionList& matches, bool isReassigned,
                 std::int64_t firstRow);
    void onAddedPacket(wire::Packet& packet);
    std::shared_ptr<Exchange> exchangeFor(RequestKey key, bool isReassigned);

    // In session_handlers.hpp.
    virtual void post(std::shared_ptr<Delivery> delivery);
    void offerToOwnCaller(const Exchange& exchange);
    virtual void handle(Delivery& delivery);
    Reply runHandler(Delivery& delivery);
    void conclude(Lock& lock, const Delivery& delivery, Reply reply);
    void notify(std::function<void()> callback);
    void report(std::exception_ptr error);
    void log(const std::string& text) const;
    void print(const std::string& text) const;

    static inline thread_local TaskQueue* currentQueue_ = nullptr;

    const std::string clientId_;
    const std::shared_ptr<Workers> workers_ = std::make_shared<Workers>();
    const std::shared_ptr<TaskQueue> callbackQueue_ = std::make_shared<TaskQueue>();
    const std::shared_ptr<TaskQueue> completionQueue_ = std::make_shared<TaskQueue>();
    std::atomic<std::size_t> unhandledBytes_{0};
    std::atomic<std::size_t> unhandledSharedMessages_{0};
    std::atomic<unsigned> owner_{0};

    bool destroyed_ = false;
    bool isLossAnnounced_ = false;    // and the reconnection is not yet
    bool anyExtendedFilter_ = false;  // at any time so far
    bool anyWatching_ = false;        // at any time so far
    bool wantsLabels_ = false;        // on this connection
    Subscriptions subscriptions_;
    std::map<std::string, std::weak_ptr<TaskQueue>> finishingQueues_;  // of filters that have ended
    Requests requests_;
    std::map<RequestKey, std::shared_ptr<Exchange>> exchanges_;
    std::uint64_t arrivals_ = 0;  // how many messages have gone to handlers

    std::map<std::uint16_t, std::shared_ptr<PendingAck>> pendingAcks_;
    std::uint16_t lastAckId_ = 0;
    std::size_t unrestored_ = 0;
    std::size_t handlersAwaitingAcks_ = 0;

    std::shared_ptr<PendingAck> confirmation_;
    Time nextConfirmation_;
    UnreportedLoss unreportedLoss_;
};

}  // namespace tbus::detail
