// Subscriptions and requests on top of a Connection: the calls that the application makes.
#pragma once

#include <cstdio>

#include "connection_thread.hpp"
#include "subscriptions.hpp"

namespace tbus::detail {

// Whose request it is, and which.
using RequestKey = std::pair<std::string, std::uint16_t>;

// One message on its way to one handler.
struct Delivery {
    ReceivedMessage message;
    std::shared_ptr<Subscription> subscription;
    RequestKey key;
    bool started = false;  // touched only from the subscription's lane
};

// Tasks share it with the TBusClient, so that a handler can destroy its client. A handler's
// destructor is the application's code, so none is let go of while the mutex is held.
class Session final : Connection, public std::enable_shared_from_this<Session> {
public:
    Session(std::string clientId, Endpoint home, Options options)
        : Connection(std::move(home), std::move(options)),
          clientId_(std::move(clientId)),
          requests_([this](std::shared_ptr<Request> request) { complete(std::move(request)); }) {}

    bool isConnected() const {
        const Lock lock(mutex_);
        return isOnline();
    }

    void connect(bool cleanStart, std::uint16_t keepAlive) {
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
        ended = endSubscriptions();
        if (cleanStart) requests_.cancelAll();  // REQ-7
        open(lock, std::move(greeting));
    }

    void disconnect(std::uint16_t reason, const std::string& text) {
        wire::Disconnect farewell;
        farewell.reason = reason;
        if (!text.empty()) farewell.reasonString = text;
        const Failure whyUnsent = stop(wire::encode(farewell));
        if (!workers_->isCurrentThread()) workers_->drain();
        if (whyUnsent) whyUnsent();
    }

    void destroy() {
        Lock lock(mutex_);
        destroyed_ = true;
        lock.unlock();
        stop(wire::encode(wire::Disconnect()));
        workers_->drain();
    }

    void subscribe(const std::string& filter, Handler handler) {
        if (!handler) invalid("the handler", "is empty");
        const auto added = std::make_shared<Subscription>(Subscription{std::move(handler), {}});
        std::shared_ptr<Subscription> replaced;
        Lock lock(mutex_);
        waitUntilOnline(lock);
        const auto answer = ask<wire::Subscribe>(filter);
        anyExtendedFilter_ |= isExtendedFilter(filter);
        // In place before the SUBACK, because stored messages may come ahead of it (STORE-8).
        replaced = std::exchange(subscriptions_[filter], added);
        added->lane = replaced ? replaced->lane : std::make_shared<Lane>();
        const Failure why = awaitAnswer(lock, *answer);
        if (!why) return log("subscribed to " + filter);

        const auto entry = subscriptions_.find(filter);
        if (entry != subscriptions_.end() && entry->second == added) {
            if (replaced) {
                entry->second = replaced;
            } else {
                subscriptions_.erase(entry);
                lock.unlock();
                closeLane(*added->lane);
            }
        }
        why();
    }

    void unsubscribe(const std::string& filter) {
        Lock lock(mutex_);
        const auto answer = isOnline() ? ask<wire::Unsubscribe>(filter) : nullptr;
        const auto ended = subscriptions_.extract(filter);
        if (ended) ended.mapped()->lane->closed = true;
        // While the client is reconnecting, it is enough that the filter will not be restored.
        Failure why = ended && !isOffline() ? nullptr : whyOffline_;
        if (answer) why = awaitAnswer(lock, *answer);
        lock.unlock();
        if (ended) closeLane(*ended.mapped()->lane);
        if (why) why();
        log("unsubscribed from " + filter);
    }

    void publish(const std::string& topic, Bytes payload, bool priority, std::uint32_t timeout) {
        Bytes packet = wire::encode(message(topic, std::move(payload), priority, timeout));
        Lock lock(mutex_);
        waitForRoom(lock);
        sendPublish(std::move(packet));
    }

    std::uint16_t publishRequest(const std::string& topic, Bytes payload, bool priority,
                                 std::uint32_t timeout, Store store, Completion completion) {
        Lock lock(mutex_);
        const auto request =
            start(lock, message(topic, std::move(payload), priority, timeout), store);
        request->completion = std::move(completion);
        return request->id;
    }

    Bytes request(const std::string& topic, Bytes payload, bool priority, std::uint32_t timeout,
                  Store store) {
        Lock lock(mutex_);
        return await(lock,
                     *start(lock, message(topic, std::move(payload), priority, timeout), store));
    }

    Bytes awaitResponse(std::uint16_t id) {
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

    void cancel(std::uint16_t id) {
        const Lock lock(mutex_);
        const auto request = requests_.find(id);
        if (!request || request->outcome) return;
        wire::Reqack packet;  // REQ-4
        packet.packetId = id;
        packet.requestState = wire::RequestState::Canceled;
        packet.responseDestination = clientId_;
        packet.topic = request->topic;
        if (isOnline()) send(wire::encode(packet));
        endRequest(id, {{}, failure<RequestCanceled>("the request was canceled")});
    }

private:
    // How long disconnecting lets running handlers finish, so that their responses are sent.
    static constexpr std::chrono::milliseconds kGraceTime{1000};

    // A SUBACK or UNSUBACK that is due.
    struct Answer {
        std::uint16_t id;
        std::string filter;
        bool subscribing;
        bool restoring = false;
        bool arrived = false;
        Failure failure = nullptr;
    };

    static wire::Publish message(const std::string& topic, Bytes payload, bool priority,
                                 std::uint32_t timeout) {
        checkTopic(topic);
        wire::Publish packet;
        packet.topic = topic;
        packet.payload = std::move(payload);
        packet.priority = priority;
        if (timeout > 0) packet.timeout = timeout;
        return packet;
    }

    std::shared_ptr<Request> start(Lock& lock, wire::Publish packet, Store store) {
        for (waitForRoom(lock); requests_.full(); waitForRoom(lock)) {
            const auto freed = [&] { return !requests_.full() || isOffline(); };
            if (!changed_.wait_for(lock, kClientReplyTime, freed)) {
                throw TimedOut("every packet id belongs to a request that is still open");
            }
        }
        packet.request = true;
        packet.packetId = requests_.freeId();
        const std::uint32_t timeout = packet.timeout.value_or(kDefaultRequestTimeout);  // CLI-4
        packet.timeout = store == Store::Yes ? timeout : 0;
        sendPublish(wire::encode(packet));
        if (unhandledBytes_ > options_.maxUnhandledBytes) waker_.wake();
        const Time deadline = Clock::now() + std::chrono::seconds(timeout);
        return requests_.open(*packet.packetId, *packet.topic, deadline);
    }

    Bytes await(Lock& lock, Request& request) {
        request.awaited = true;
        request.awaitedInHandler = currentLane_ != nullptr;
        while (!request.outcome) {
            // A handler that asks its own subscription would wait for itself, so it serves itself.
            const bool isOwn = std::exchange(request.ownLane, nullptr) == currentLane_;
            auto own = isOwn && currentLane_ ? request.ownCopy.lock() : nullptr;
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

    template <class Question>
    std::shared_ptr<Answer> ask(const std::string& filter) {
        if (answers_.size() >= kPacketIds) throw Error("too many subscriptions are unanswered");
        Question packet;
        packet.packetId = nextFreeId(lastAnswerId_, answers_);
        packet.topicFilter = filter;
        send(wire::encode(packet));
        if (unhandledBytes_ > options_.maxUnhandledBytes) waker_.wake();
        return answers_[packet.packetId] = std::make_shared<Answer>(
                   Answer{packet.packetId, filter, std::is_same_v<Question, wire::Subscribe>});
    }

    // CLI-1
    Failure awaitAnswer(Lock& lock, const Answer& answer) {
        if (changed_.wait_for(lock, kClientReplyTime, [&] { return answer.arrived; })) {
            return answer.failure;
        }
        answers_.erase(answer.id);
        return failure<TimedOut>(broker() + " did not answer about '" + answer.filter + "'");
    }

    Failure stop(Bytes farewell) {
        Subscriptions ended, addedMeanwhile;
        Lock lock(mutex_);
        ended = endSubscriptions();
        if (isOnline() && !workers_->isCurrentThread()) {
            lock.unlock();
            workers_->waitUntilAllIdle(Clock::now() + kGraceTime);
            lock.lock();
        }
        Failure whyUnsent = close(lock, std::move(farewell));
        if (isOffline()) addedMeanwhile = endSubscriptions();
        return whyUnsent;
    }

    Subscriptions endSubscriptions() {
        for (const auto& entry : subscriptions_) entry.second->lane->closed = true;
        return std::exchange(subscriptions_, {});
    }

    // Handlers do not wait for each other, because two of them could wait forever.
    void closeLane(Lane& lane) {
        lane.closed = true;
        if (!workers_->isCurrentThread()) workers_->waitUntilIdle(lane);
    }

    void log(const std::string& text) const {
        if (options_.logging) print(text);
    }

    void print(const std::string& text) const {
        std::fprintf(stderr, "tbus %s: %s\n", clientId_.c_str(), text.c_str());
    }

    // In session_events.hpp.
    void onOnline(bool again) override;
    void onPacket(wire::Packet& packet) override;
    void onLost(const Failure& why) override;
    void onRetryRefused(const Failure& why) override;
    void onOffline(const Failure& why) override;
    Time onTime(Time now) override;
    bool isCongested() const override;
    template <class Codes, class Ack>
    void onAnswer(const Ack& ack);
    void onRequestState(const wire::Reqack& packet);
    void onPublish(wire::Publish& packet);
    void announceIfRestored();
    void failAnswers(const Failure& why);
    void endRequest(std::uint16_t id, Outcome outcome);
    void complete(std::shared_ptr<Request> request);
    void post(std::shared_ptr<Delivery> delivery);
    void handle(Delivery& delivery);
    void respond(Delivery& delivery);
    bool tellRequester(const Delivery& delivery);
    void notify(std::function<void()> callback);
    void report(std::exception_ptr error);

    static inline thread_local const Lane* currentLane_ = nullptr;

    const std::string clientId_;
    const std::shared_ptr<Workers> workers_ = std::make_shared<Workers>();
    const std::shared_ptr<Lane> noticeLane_ = std::make_shared<Lane>();
    const std::shared_ptr<Lane> completionLane_ = std::make_shared<Lane>();
    std::atomic<std::size_t> unhandledBytes_{0};

    bool destroyed_ = false;
    bool anyExtendedFilter_ = false;  // ever
    Subscriptions subscriptions_;
    Requests requests_;
    std::map<std::uint16_t, std::shared_ptr<Answer>> answers_;
    std::uint16_t lastAnswerId_ = 0;
    std::size_t unrestored_ = 0;
    std::map<RequestKey, std::shared_ptr<std::atomic<bool>>> cancelFlags_;  // of requests to serve
};

}  // namespace tbus::detail
