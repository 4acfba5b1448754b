// The life of a connection: connecting, the handshake, pings, reconnecting and closing. One thread
// runs it. The only code of the application that runs on that thread is Options::tokenSource.
#pragma once

#include <atomic>
#include <thread>

#include "../extensions/auth.hpp"
#include "../extensions/errors.hpp"
#include "../extensions/local.hpp"
#include "dial_plan.hpp"
#include "inbox.hpp"
#include "outbox.hpp"
#include "pacing.hpp"
#include "requests.hpp"
#include "stream.hpp"

namespace tbus::detail {

template <class Codes>
std::string explain(unsigned code, const std::optional<std::string>& reasonString) {
    const char* name = Codes::nameOf(code);
    return (name ? name : "reason") + (" (" + std::to_string(code) + ")") +
           (reasonString ? ": " + *reasonString : "");
}

// Every member is guarded by mutex_, and every function is called with it held.
class Connection {
protected:
    enum class Phase { Offline, BackingOff, Connecting, Handshake, Online, Flushing, Lingering };
    enum class Ending { Clean, Broken, Refusal };

    // Messages that the broker may not have taken.
    struct Loss {
        Failure why;
        Ending ending;
        std::uint64_t count;
        std::vector<UnconfirmedMessage> messages;  // only with Options::reconnect
    };

    Connection(const std::vector<Endpoint>& endpoints, Options options)
        : options_(std::move(options)),
          outbox_(options_.bulking, options_.reconnect),
          tls_(tlsContextFor(options_)),
          plan_(endpoints),
          credentials_(options_),
          maxPacket_(options_.maxPacket.value_or(kDefaultMaxPacket)) {
        for (const Endpoint& each : endpoints) {
            if (tls_ && each.isUnix) invalid("a Unix socket", "has no TLS");
        }
    }
    virtual ~Connection() = default;

    virtual void onOnline(bool again) = 0;
    virtual void onPacket(wire::Packet& packet) = 0;
    virtual void onLost(const Failure& why) = 0;
    virtual void onUnconfirmed(Loss loss) = 0;
    virtual void onOversize(std::vector<wire::Publish> unsent) = 0;
    virtual void onFirstRetry(const Failure& why) = 0;
    virtual void onRetryRefused(const Failure& why) = 0;
    virtual void onOffline(const Failure& why) = 0;
    virtual Time onTime(Time now) = 0;  // returns when to call it again
    virtual bool isCongested() const = 0;

    // How packets cross the socket. ReTCP overrides these, to put them in frames.
    virtual bool isReachable() const { return isOnline(); }  // what is sent now will be written
    virtual void waitForRoom(Lock& lock);
    virtual void send(Bytes packet);
    virtual void sendPublish(Bytes packet, Publication kind, std::uint16_t id);
    virtual void sendGreeting() { outbox_.add(credentials_.encode(connectPacket_)); }
    virtual void sendPing() { outbox_.addFirst(wire::encode(wire::Pingreq())); }
    virtual void receiveBytes(const unsigned char* data, std::size_t count);
    virtual void failOn(const std::exception& error, Ending ending);
    virtual void onSocketClosed() { errorReplies_.forgetConnection(); }

    void open(Lock& lock, wire::Connect connectPacket);
    Failure close(Lock& lock, Bytes lastPacket);  // the reason, if queued packets were lost
    void waitUntilClosed(Lock& lock);
    void waitUntilOnline(Lock& lock);
    template <class Deadline, class Predicate>
    bool waitWhileAlive(Lock& lock, Deadline deadline, Predicate holds);

    bool isOnline() const { return phase_ == Phase::Online; }
    bool isOffline() const { return phase_ == Phase::Offline; }
    bool isEnding() const { return isClosing() || abandoned_ || whyEnding_; }
    bool isUsable() const { return wasOnline_ && !isOffline() && !isEnding(); }
    void checkUsable() const;
    void checkSize(std::size_t size) const;  // needs no mutex
    std::string broker() const { return plan_.endpoint().text(); }

    const Options options_;
    mutable std::mutex mutex_;
    std::condition_variable changed_;
    Waker waker_;
    Outbox outbox_;
    Progress progress_;
    ErrorReplies errorReplies_;
    Failure whyOffline_ = failure<Disconnected>("not connected: call connectToBroker() first");
    Failure whyEnding_;  // set while a session winds down, which may take several sockets

    // No timer is shorter than this, so setting a new timer need not wake the thread.
    static constexpr std::chrono::milliseconds kLongestSleep{1000};
    // If the thread wakes later than this after its time, the process was frozen.
    static constexpr std::chrono::milliseconds kLongestDelay{1000};
    // How long to wait for the broker to close its end, when no message is unconfirmed.
    static constexpr std::chrono::milliseconds kLingerTime{1000};
    // Writes that follow each other more closely than this are left to the connection's thread,
    // which sends them together.
    static constexpr std::chrono::microseconds kBurstGap{10};

    void run();
    void runOnce(Lock& lock);
    void measure(Time now);
    Time silenceDeadline() const;
    void passDeadline(Lock& lock);
    void giveUp();
    void dial(Lock& lock);
    void sendConnect();
    bool read();
    void receive(wire::Packet& packet);
    void receiveDisconnect(const wire::Disconnect& last);
    Failure failureFor(const wire::Disconnect& last) const;
    void accept(const wire::Connack& connack);
    void refer(const std::string& references);
    void limitPackets(std::optional<std::size_t> stated);
    void goOnline();
    void write(Time now);
    void writeOrReadWhyNot();
    void writeSoon();
    Time ping(Time now);
    void failTls();
    void failWithoutRetry(const Failure& why);
    void fail(Failure why, bool retry = true, Ending ending = Ending::Broken);
    Time nextAttempt(Time now) const;
    void enter(Phase phase, Time deadline = kNever);
    bool hasUnsent() const { return outbox_.sendable() > 0 || stream_.hasUnsent(); }
    bool hasBacklog() const { return hasUnsent() || stream_.bytesInTransit() > 1; }  // 1 is a FIN
    bool isClosing() const { return phase_ == Phase::Flushing || phase_ == Phase::Lingering; }
    std::chrono::milliseconds pingInterval() const {  // CLI-2
        return std::chrono::milliseconds(std::chrono::seconds(connectPacket_.keepAlive)) / 2;
    }

    const std::unique_ptr<TlsContext> tls_;
    DialPlan plan_;
    Credentials credentials_;  // touched only by the thread
    std::vector<Address> addressesLeft_;  // of the endpoint that is being dialed
    std::atomic<std::size_t> maxPacket_;
    wire::Connect connectPacket_;

    Phase phase_ = Phase::Offline;
    Time entered_;
    Time deadline_ = kNever;  // of the phase, even if there is progress
    bool wasOnline_ = false;
    bool abandoned_ = false;  // close() came while there was nothing to flush
    Failure whyUnsent_;
    Time outageStart_;
    Time holdEnd_ = kNever;
    std::thread thread_;

    Stream stream_;
    SharedMemory memory_;
    Inbox inbox_;
    Time lastWrite_;
    bool writeRequested_ = false;
    bool wasSocketFull_ = false;
    bool isReading_ = true;
    Time wakeAt_ = kNever;
    Time measured_;  // progress_ includes all that had arrived by then
    std::size_t pongBytes_ = 0;  // in the present read
    Time nextPing_ = kNever;
    Time unansweredPing_ = kNever;  // when the oldest was sent
};

// What the application's threads call.

inline void Connection::open(Lock& lock, wire::Connect connectPacket) {
    // The thread releases the mutex for the last time as it goes offline.
    if (thread_.joinable()) thread_.join();
    waker_.open();
    connectPacket_ = std::move(connectPacket);
    wasOnline_ = abandoned_ = false;
    whyUnsent_ = whyEnding_ = nullptr;
    outageStart_ = Clock::now();
    plan_.restart();
    thread_ = std::thread([this] { run(); });
    enter(Phase::BackingOff, Clock::now());
    changed_.wait(lock, [&] { return wasOnline_ || isOffline(); });
    // The first payload may be a large one.
    changed_.wait_for(lock, kClientReplyTime, [&] { return memory_.isSettled(); });
    if (wasOnline_) return;
    if (thread_.joinable()) thread_.join();
    whyOffline_();
}

inline Failure Connection::close(Lock& lock, Bytes lastPacket) {
    // CLI-8: messages that are held back get time for the client to reconnect and release them.
    const Time latest = Clock::now() + kClientReplyTime;
    const auto released = [&] { return !isUsable() || !outbox_.holdsMessages(); };
    if (!changed_.wait_until(lock, latest, released)) {
        changed_.wait(lock, [&] { return released() || !isOnline(); });
    }
    if (isOnline()) {
        outbox_.add(std::move(lastPacket));
        enter(Phase::Flushing);
    } else if (!isClosing()) {
        abandoned_ = true;
    }
    waitUntilClosed(lock);
    return std::exchange(whyUnsent_, nullptr);
}

inline void Connection::waitUntilClosed(Lock& lock) {
    waker_.wake();
    // If the connection is not ending, another thread has connected again.
    changed_.wait(lock, [&] { return isOffline() || !isEnding(); });
    if (isOffline() && thread_.joinable()) thread_.join();
}

inline void Connection::checkUsable() const {
    if (isUsable()) return;
    if (whyEnding_) whyEnding_();
    if (isClosing() || (abandoned_ && !isOffline()))
        throw Disconnected("the client is disconnecting");
    whyOffline_();
}

inline void Connection::checkSize(std::size_t size) const {
    const std::size_t limit = maxPacket_;
    if (size <= limit) return;
    throw PacketTooLarge("a packet of " + std::to_string(size) + " bytes is over the limit of " +
                         std::to_string(limit) + " (Options::maxPacket, or the broker's own)");
}

inline void Connection::waitUntilOnline(Lock& lock) {
    if (isReachable()) return;
    const auto settled = [&] { return isOnline() || isOffline() || isClosing(); };
    changed_.wait_for(lock, kClientReplyTime, settled);
    checkUsable();
    if (!isOnline()) whyOffline_();
}

// Returns false if the connection has made no progress for too long. Only the connection's thread
// can tell, and only after it has read from the socket.
template <class Deadline, class Predicate>
bool Connection::waitWhileAlive(Lock& lock, Deadline deadline, Predicate holds) {
    constexpr std::chrono::milliseconds kRecheckGap{20};
    while (!changed_.wait_until(lock, std::max(deadline(), Clock::now() + kRecheckGap), holds)) {
        if ((isOnline() ? measured_ : Clock::now()) >= deadline()) return false;
        waker_.wake();
    }
    return true;
}

// Waits until the queue is within its limit. The same limit holds while reconnecting.
inline void Connection::waitForRoom(Lock& lock) {
    if (!wasOnline_) waitUntilOnline(lock);
    const auto settled = [&] {
        if (!isUsable()) return true;
        return outbox_.size() <= options_.maxUnsentBytes && !outbox_.keepsTooMuch();
    };
    if (!settled()) {
        const Time since = Clock::now();
        const auto deadline = [&] { return progress_.deadline(std::max(since, lastWrite_)); };
        if (!waitWhileAlive(lock, deadline, settled)) {
            throw TimedOut(broker() + (isOnline() ? " has stopped taking messages"
                                                  : " is not back, and the queue for it is full"));
        }
    }
    checkUsable();
}

inline void Connection::send(Bytes packet) {
    outbox_.add(std::move(packet));
    writeRequested_ = false;
    writeSoon();
}

inline void Connection::sendPublish(Bytes packet, Publication kind, std::uint16_t id) {
    outbox_.addPublish(std::move(packet), kind, id, Clock::now());
    if (isOnline()) writeSoon();
}

// A single packet is written on the caller's thread, which saves a switch of threads.
inline void Connection::writeSoon() {
    if (writeRequested_ && options_.bulking != Bulking::Window) return;
    const Time now = Clock::now();
    try {
        if (now - lastWrite_ > kBurstGap) write(now);
    } catch (const Disconnected&) {
        // The connection's thread will meet the same failure, and deal with it.
    }
    if (hasUnsent() && !std::exchange(writeRequested_, true)) waker_.wake();
}

}  // namespace tbus::detail
