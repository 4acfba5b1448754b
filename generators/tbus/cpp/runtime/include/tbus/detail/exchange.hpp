// An incoming request that this client's handlers are working on, and the choice of which handler's
// answer is sent. No I/O.
#pragma once

#include "../extensions/errors.hpp"
#include "subscriptions.hpp"

namespace tbus::detail {

// The requester's response destination, and the packet id.
using RequestKey = std::pair<std::string, std::uint16_t>;

// How a handler ended.
struct Reply {
    std::optional<Bytes> response;  // the packet
    std::optional<ErrorReply> error;     // for the requester
    std::optional<ErrorReply> thrown{};  // in the exception's own words, which are never sent
};

// Guarded by the session's mutex, except for `key` and `canceled`.
class Exchange {
public:
    explicit Exchange(RequestKey request) : key(std::move(request)) {}

    void expect(const std::shared_ptr<Delivery>& delivery, std::size_t rank) {
        const auto isBehind = [&](const Candidate& other) { return other.rank < rank; };
        candidates_.insert(std::find_if(candidates_.begin(), candidates_.end(), isBehind),
                           {delivery, delivery.get(), rank, {}});
    }

    // Records that a handler has ended, and returns what to send now. A response waits until the
    // more specific handlers have ended, and an error until all have.
    Reply end(const Delivery& delivery, Reply reply) {
        const auto isIt = [&](const Candidate& each) { return each.running == &delivery; };
        Candidate& ended = *std::find_if(candidates_.begin(), candidates_.end(), isIt);
        ended.running = nullptr;
        if (isSettled_) return {};
        ended.reply = std::move(reply);
        for (Candidate& each : candidates_) {
            if (each.running) return {};
            if (each.reply.response) return settle(each);
        }
        for (Candidate& each : candidates_) {
            if (each.reply.error) return settle(each);
        }
        return {};
    }

    // The delivery to the most specific handler that has not ended.
    std::weak_ptr<Delivery> awaited() const {
        for (const Candidate& each : candidates_) {
            if (each.running) return each.delivery;
        }
        return {};
    }

    bool isSettled() const { return isSettled_; }
    bool isOver() const { return awaited().expired(); }

    const RequestKey key;
    std::atomic<bool> canceled{false};

private:
    struct Candidate {
        std::weak_ptr<Delivery> delivery;
        const Delivery* running;
        std::size_t rank;
        Reply reply;
    };

    Reply settle(Candidate& chosen) {
        isSettled_ = true;
        return std::move(chosen.reply);
    }

    std::vector<Candidate> candidates_;  // the most specific first
    bool isSettled_ = false;
};

// One message on its way to one handler.
struct Delivery {
    ReceivedMessage message;
    std::shared_ptr<Subscription> subscription;
    std::shared_ptr<Exchange> exchange;  // if the handler may answer
    std::int64_t row = 0;                // in the store of a session
    bool started = false;                // used only by the subscription's task queue
};

}  // namespace tbus::detail
