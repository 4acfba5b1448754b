// The TBus client. Include this header, and link with the platform's threads.
#pragma once

#include <future>

#include "detail/make_session.hpp"
#include "detail/session_events.hpp"
#include "detail/session_handlers.hpp"
#include "detail/session_life.hpp"
#include "detail/session_publishing.hpp"
#include "extensions/capabilities.hpp"
#include "payload.hpp"

namespace tbus {

/// A response that is on its way. Dropping it neither blocks nor cancels the request.
template <class Response>
class ResponseFuture : public std::future<Response> {
public:
    ResponseFuture() = default;

    /// For TBusClient::cancelRequest().
    std::uint16_t packetId() const { return packetId_; }

    /// Like those of std::future, except that in the child of a fork() they throw. They would
    /// otherwise wait forever there.
    Response get() {
        detail::Forks::refuseIfInherited(owner_);
        return std::future<Response>::get();
    }
    void wait() const {
        detail::Forks::refuseIfInherited(owner_);
        std::future<Response>::wait();
    }

private:
    friend class TBusClient;

    ResponseFuture(std::future<Response> response, std::uint16_t packetId)
        : std::future<Response>(std::move(response)), packetId_(packetId) {}

    std::uint16_t packetId_ = 0;
    unsigned owner_ = detail::Forks::generation();
};

/// One connection to a broker. Any thread may call it, and so may its handlers.
/// Timeouts and the keep-alive are in seconds. The library's failures derive from tbus::Error.
/// The child of a fork() cannot use a client that is connected, and cannot disturb it.
class TBusClient {
public:
    /// Throws InvalidArgument for an address or an option that cannot be used.
    TBusClient(std::string clientId, const Addresses& addresses, Options options = {})
        : session_(detail::makeSession(std::move(clientId), addresses, {}, std::move(options))) {}

    /// `port` is for the addresses that name none.
    TBusClient(std::string clientId, const Addresses& hosts, int port, Options options)
        : session_(detail::makeSession(std::move(clientId), hosts, port, std::move(options))) {}

    TBusClient(std::string clientId, const Addresses& hosts, int port, bool logging = false,
               bool bulking = true)
        : TBusClient(std::move(clientId), hosts, port, optionsFor(logging, bulking)) {}

    /// A client that was moved from can only be destroyed or assigned to.
    TBusClient(TBusClient&&) noexcept = default;
    TBusClient& operator=(TBusClient other) noexcept {
        session_.swap(other.session_);
        return *this;
    }

    /// Disconnects, and waits for handlers that are running on other threads. What disconnect()
    /// would throw goes to Options::onError. A session is kept, for the next run to resume.
    ~TBusClient() {
        if (isInherited()) {
            detail::Forks::keepForever(std::move(session_));
        } else if (session_) {
            session_->destroy();
        }
    }

    /// Without `cleanStart`, requests from an earlier connection can still be awaited.
    /// Throws Refused, TimedOut or Disconnected. A stored session is resumed whatever
    /// `cleanStart` says, which may throw SessionLost or StoreError.
    void connectToBroker(bool cleanStart = true, unsigned keepAlive = detail::kDefaultKeepAlive) {
        if (keepAlive > 0xFFFF) detail::invalid("the keep-alive", "must be at most 65535");
        session()->connect(cleanStart, static_cast<std::uint16_t>(keepAlive));
    }

    bool isConnected() const { return !isInherited() && session()->isConnected(); }

    /// The broker in use, or the one that was dialed last, as `host:port`.
    std::string address() const { return session()->address(); }

    /// The bytes of the largest packet that may be sent now. A larger one is a PacketTooLarge.
    std::size_t maxPacket() const { return session()->maxPacket(); }

    /// Returns once the broker has read everything that was sent, even if the client has to
    /// reconnect first. Throws Disconnected if a message was refused or may be lost, and TimedOut
    /// after `timeout`. A timeout of 0 means no limit.
    void flush(double timeout = 0) { session()->flush(deadlineAfter(timeout)); }

    /// Unsubscribes every filter, finishes what has arrived, waits for open requests, flushes and
    /// disconnects. After TimedOut the client is still connected. No handler may call it.
    void drain(double timeout = 0) { session()->drain(deadlineAfter(timeout)); }

    /// Finishes the messages of shared filters, sends what is queued, and ends the connection and
    /// all subscriptions. Throws if a message was refused or may be lost. Unless a handler calls
    /// it, no handler is running once it returns.
    void disconnect(std::uint16_t reason = wire::DisconnectReason::Normal,
                    const std::string& reasonString = "") {
        if (!isInherited()) session()->disconnect(reason, reasonString, KeepSession::No);
    }

    /// With KeepSession::Yes, the broker collects a session's messages until it is resumed.
    void disconnect(KeepSession keep) {
        if (!isInherited()) session()->disconnect(wire::DisconnectReason::Normal, "", keep);
    }

    /// The handler gets one message at a time, in order, on a thread of the client. It replaces
    /// any earlier one of this filter. Throws Refused if the broker rejects the filter.
    void subscribe(const std::string& filter, Handler handler) {
        session()->subscribe(filter, std::move(handler), detail::Role::Answering);
    }

    /// Like subscribe(), but the handler answers no request, and takes none from a service.
    void listen(const std::string& filter, Handler handler) {
        session()->subscribe(filter, std::move(handler), detail::Role::Listening);
    }

    /// Gives the handler a copy of each matching message and request, without consuming them.
    /// Throws Refused if the broker does not offer this. To stop, call unsubscribe("$watch/" +
    /// filter).
    void watch(const std::string& filter, Handler handler) {
        session()->subscribe(std::string(detail::kWatchPrefix) + filter, std::move(handler),
                             detail::Role::Watching);
    }

    /// The handler of a shared filter first finishes what the broker has given it. Any other
    /// handler is not called again. This waits for the handler to return, unless it is called from
    /// a handler.
    void unsubscribe(const std::string& filter) { session()->unsubscribe(filter); }

    /// With a `timeout`, the broker stores a message that nobody takes for that long.
    /// Waits while the queue is full, and throws TimedOut if the broker stops emptying it.
    void publishMessage(const std::string& topic, Bytes payload, bool priority = false,
                        std::uint32_t timeout = 0, Properties properties = {}) {
        session()->publish(topic, std::move(payload), priority, timeout, std::move(properties));
    }

    /// Returns the packet id, with which to await or cancel the request. A `timeout` of 0 means the
    /// protocol's default.
    std::uint16_t publishRequest(const std::string& topic, Bytes payload, bool priority = false,
                                 std::uint32_t timeout = 0, Store store = Store::Yes,
                                 Properties properties = {}) {
        return session()->publishRequest(topic, std::move(payload), priority, timeout, store, {},
                                         std::move(properties));
    }

    /// Can be called once for each request. Throws TimedOut, RequestCanceled, RequestEvicted,
    /// RequestFailed or Disconnected.
    Bytes awaitResponse(std::uint16_t packetId) { return session()->awaitResponse(packetId); }

    /// Calls awaitResponse(), and returns what `process` makes of the response.
    template <class Process>
    auto awaitAndProcessResponse(std::uint16_t packetId, Process&& process) {
        Bytes response = awaitResponse(packetId);
        if constexpr (std::is_invocable_v<Process&, Bytes>) {
            return process(std::move(response));
        } else {
            return process(response);
        }
    }

    /// Does nothing to a request that has ended.
    void cancelRequest(std::uint16_t packetId) { session()->cancel(packetId); }

    /// publishRequest() and awaitResponse() in one.
    Bytes request(const std::string& topic, Bytes payload, bool priority = false,
                  std::uint32_t timeout = 0, Store store = Store::Yes, Properties properties = {}) {
        return session()->request(topic, std::move(payload), priority, timeout, store,
                                  std::move(properties));
    }

    /// The future gives what request() would return or throw.
    ResponseFuture<Bytes> requestAsync(const std::string& topic, Bytes payload,
                                       bool priority = false, std::uint32_t timeout = 0,
                                       Store store = Store::Yes) {
        return requestAs<Bytes>(topic, std::move(payload), priority, timeout, store,
                                [](Bytes response) { return response; });
    }

    /// Sends a packet that a vendor's extension adds. It is not sent again after a break.
    void sendPacket(const wire::Packet& packet) { session()->sendPacket(packet); }

    /// The broker's extensions by name, each with its details as JSON text. A broker without
    /// extensions does not answer, so the result is empty after `timeout`.
    std::map<std::string, std::string> capabilities(std::uint32_t timeout = 1) {
        try {
            const std::string topic(detail::kCapabilitiesTopic);
            const Bytes response = request(topic, {}, false, timeout, Store::No);
            return detail::listedCapabilities({response.begin(), response.end()});
        } catch (const TimedOut&) {
        } catch (const RequestFailed&) {
        }
        return {};
    }

    // For a retcp:// address. These need no connection, and throw StoreError.

    /// How many messages the session's store has taken, over all runs.
    std::uint64_t published() const { return session()->published(); }

    /// The messages that a handler kept failing on, or that could not be published.
    std::vector<FailedMessage> failedMessages() const { return session()->failedMessages(); }

    /// Gives all of them, or some, to their handlers or to the broker again: at once, or at the
    /// next connection. Returns how many.
    std::size_t replayFailed() { return session()->replayFailed(std::nullopt); }
    std::size_t replayFailed(std::vector<std::int64_t> ids) { return session()->replayFailed(ids); }

    /// Deletes all of them, or some. Returns how many.
    std::size_t discardFailed() { return session()->discardFailed(std::nullopt); }
    std::size_t discardFailed(std::vector<std::int64_t> ids) {
        return session()->discardFailed(ids);
    }

private:
    template <class, class, template <class...> class>
    friend class Service;

    static detail::Time deadlineAfter(double seconds) {
        if (!(seconds >= 0)) detail::invalid("the timeout", "must be 0 or more seconds");
        return seconds == 0 ? detail::kNever : detail::after(detail::Clock::now(), seconds);
    }

    bool isInherited() const { return session_ && session_->isInherited(); }

    static Options optionsFor(bool logging, bool bulking) {
        Options options;
        options.logging = logging;
        options.bulking = bulking ? Bulking::Adaptive : Bulking::Off;
        return options;
    }

    template <class Response, class Decode>
    ResponseFuture<Response> requestAs(const std::string& topic, Bytes payload, bool priority,
                                       std::uint32_t timeout, Store store, Decode decode) {
        auto promise = std::make_shared<std::promise<Response>>();
        std::future<Response> future = promise->get_future();
        const auto complete = [promise, decode](detail::Outcome& outcome) {
            try {
                promise->set_value(decode(outcome.take()));
            } catch (...) {
                promise->set_exception(std::current_exception());
            }
        };
        return {std::move(future), session()->publishRequest(topic, std::move(payload), priority,
                                                             timeout, store, complete)};
    }

    // Returns a copy, which keeps the session alive if a handler destroys the client during a call.
    std::shared_ptr<detail::Session> session() const {
        if (!session_) detail::invalid("the client", "was moved from");
        detail::Forks::refuseIfInherited(session_->owner());
        return session_;
    }

    std::shared_ptr<detail::Session> session_;
};

}  // namespace tbus

#include "typed.hpp"

#ifdef TBUS_RESILIENT
#include "resilient.hpp"
#endif
