// The connection's life: dialing, the handshake, pings, reconnecting and closing. One thread runs
// it, and that thread runs none of the application's code but Options::tokenSource.
#pragma once

#include "../extensions/auth.hpp"
#include "../extensions/errors.hpp"
#include "buffers.hpp"
#include "requests.hpp"
#include "stream.hpp"
#include "workers.hpp"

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
    enum class Phase { Offline, Pausing, Dialing, Greeting, Online, Flushing, Lingering };

    Connection(Endpoint home, Options options)
        : options_(std::move(options)),
          tls_(tlsContextFor(options_)),
          home_(std::move(home)),
          credentials_(options_),
          outbox_(options_.bulking) {}
    virtual ~Connection() = default;

    virtual void onOnline(bool again) = 0;
    virtual void onPacket(wire::Packet& packet) = 0;
    virtual void onLost(const Failure& why) = 0;
    virtual void onRetryRefused(const Failure& why) = 0;
    virtual void onOffline(const Failure& why) = 0;
    virtual Time onTime(Time now) = 0;  // says when it is next wanted
    virtual bool isCongested() const = 0;

    void open(Lock& lock, wire::Connect greeting);
    Failure close(Lock& lock, Bytes farewell);  // says why, if queued packets were lost
    void waitUntilOnline(Lock& lock);
    void waitForRoom(Lock& lock);
    void send(Bytes packet);
    void sendPublish(Bytes packet);

    bool isOnline() const { return phase_ == Phase::Online; }
    bool isOffline() const { return phase_ == Phase::Offline; }
    std::string broker() const { return endpoint_.text(); }

    const Options options_;
    mutable std::mutex mutex_;
    std::condition_variable changed_;
    Waker waker_;
    ErrorReplies errorReplies_;
    Failure whyOffline_ = failure<Disconnected>("not connected: call connectToBroker() first");

private:
    // No timer is shorter than this, so a new one need not wake the thread.
    static constexpr std::chrono::milliseconds kLongestSleep{1000};
    static constexpr std::chrono::milliseconds kFirstPause{100};
    static constexpr std::chrono::milliseconds kLongestPause{5000};
    static constexpr std::chrono::milliseconds kLingerTime{1000};
    // Closer than this, writes are left to the thread, which joins what has gathered by then.
    static constexpr std::chrono::microseconds kBurstGap{10};

    void run();
    void turn(Lock& lock);
    void dial(Lock& lock);
    void greet();
    void read();
    void receive(wire::Packet& packet);
    void accept(const wire::Connack& connack);
    void write(Time now);
    void writeSoon();
    Time ping(Time now);
    void passDeadline(Lock& lock);
    void failTls();
    void fail(Failure why, bool retry = true);
    void enter(Phase phase, Time deadline);
    bool hasUnsent() const { return outbox_.size() > 0 || stream_.hasUnsent(); }
    bool isClosing() const { return phase_ == Phase::Flushing || phase_ == Phase::Lingering; }
    std::chrono::milliseconds pingInterval() const {
        return std::chrono::milliseconds(std::chrono::seconds(greeting_.keepAlive)) / 2;  // CLI-2
    }

    const std::unique_ptr<TlsContext> tls_;
    const Endpoint home_;
    Credentials credentials_;  // touched only by the thread
    Endpoint endpoint_;
    std::deque<Endpoint> endpointsLeft_;
    std::vector<Address> addressesLeft_;
    bool referred_ = false;
    wire::Connect greeting_;

    Phase phase_ = Phase::Offline;
    Time deadline_ = kNever;  // of the phase
    bool wasOnline_ = false;
    bool abandoned_ = false;  // close() came while there was nothing to flush
    Failure whyUnsent_;
    std::chrono::milliseconds pause_ = kFirstPause;
    std::thread thread_;

    Stream stream_;
    Inbox inbox_;
    Outbox outbox_;
    Time lastWrite_;
    bool writeRequested_ = false;
    int inTransit_ = 0;
    Time nextPing_ = kNever;
    std::deque<Time> pingDeadlines_;
};

// What the application's threads call.

inline void Connection::open(Lock& lock, wire::Connect greeting) {
    // The thread releases the mutex for the last time as it goes offline.
    if (thread_.joinable()) thread_.join();
    greeting_ = std::move(greeting);
    wasOnline_ = abandoned_ = false;
    whyUnsent_ = nullptr;
    thread_ = std::thread([this] { run(); });
    enter(Phase::Pausing, Clock::now());
    changed_.wait(lock, [&] { return wasOnline_ || isOffline(); });
    if (!wasOnline_) whyOffline_();
}

inline Failure Connection::close(Lock& lock, Bytes farewell) {
    if (isOnline()) {
        outbox_.add(std::move(farewell));
        enter(Phase::Flushing, Clock::now() + kClientReplyTime);
    } else if (!isClosing()) {
        abandoned_ = true;
    }
    waker_.wake();
    // If neither holds any more, another thread has connected anew.
    changed_.wait(lock, [&] { return isOffline() || !(isClosing() || abandoned_); });
    if (isOffline() && thread_.joinable()) thread_.join();
    return std::exchange(whyUnsent_, nullptr);
}

inline void Connection::waitUntilOnline(Lock& lock) {
    if (isOnline()) return;
    const auto settled = [&] { return isOnline() || isOffline() || isClosing(); };
    changed_.wait_for(lock, kClientReplyTime, settled);
    if (isClosing()) throw Disconnected("the client is disconnecting");
    if (!isOnline()) whyOffline_();
}

inline void Connection::waitForRoom(Lock& lock) {
    for (waitUntilOnline(lock); outbox_.size() > options_.maxUnsentBytes; waitUntilOnline(lock)) {
        const Time before = lastWrite_;
        const auto moved = [&] { return !isOnline() || lastWrite_ != before; };
        if (!changed_.wait_for(lock, kClientReplyTime, moved)) {
            throw TimedOut(broker() + " has stopped taking messages");
        }
    }
}

inline void Connection::send(Bytes packet) {
    outbox_.add(std::move(packet));
    writeRequested_ = false;
    writeSoon();
}

inline void Connection::sendPublish(Bytes packet) {
    outbox_.addPublish(std::move(packet), Clock::now());
    writeSoon();
}

// A lone packet is written by its caller, which saves a switch of threads.
inline void Connection::writeSoon() {
    if (writeRequested_ && options_.bulking != Bulking::Window) return;
    const Time now = Clock::now();
    try {
        if (now - lastWrite_ > kBurstGap) write(now);
    } catch (const Disconnected&) {
        // The thread meets the same failure, and deals with it.
    }
    if (hasUnsent() && !std::exchange(writeRequested_, true)) waker_.wake();
}

}  // namespace tbus::detail
