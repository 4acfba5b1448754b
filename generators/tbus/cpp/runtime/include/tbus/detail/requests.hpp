// The requests that this client has sent. No I/O, and time is passed in.
#pragma once

#include <condition_variable>
#include <cstdint>
#include <exception>
#include <functional>
#include <limits>
#include <list>
#include <map>
#include <memory>
#include <string>

#include "../bytes.hpp"
#include "clock.hpp"
#include "failure.hpp"

namespace tbus::detail {

inline constexpr std::size_t kPacketIds = std::numeric_limits<std::uint16_t>::max();

// Ids wrap around and skip 0. They are not reused at once, so that a late answer is not taken for
// that of a new packet.
template <class Map>
std::uint16_t nextFreeId(std::uint16_t& last, const Map& used) {
    do {
        ++last;
    } while (last == 0 || used.count(last));
    return last;
}

struct Outcome {
    Bytes response;
    Failure failure;

    Bytes take() {
        if (failure) failure();
        return std::move(response);
    }
};

using Completion = std::function<void(Outcome&)>;

struct Delivery;
struct TaskQueue;

struct Request {
    std::uint16_t id = 0;
    std::string topic;
    std::optional<Outcome> outcome;
    Completion completion;  // if set, it takes the outcome and nobody awaits it
    bool awaited = false;
    bool awaitedInHandler = false;
    std::condition_variable changed;
    std::weak_ptr<Delivery> ownCopy;  // the same request, delivered to this client's own handler
    const TaskQueue* ownQueue = nullptr;    // where that copy waits
    std::multimap<Time, Request*>::iterator deadline;  // while open
    std::list<Request*>::iterator placeInKept;         // once ended
};

class Requests {
public:
    // `ended` is called with each request as it ends.
    explicit Requests(std::function<void(std::shared_ptr<Request>)> ended)
        : ended_(std::move(ended)) {}

    bool anyOpen() const { return !deadlines_.empty(); }
    bool full() const { return byId_.size() >= kPacketIds && kept_.empty(); }
    Time nextDeadline() const { return anyOpen() ? deadlines_.begin()->first : kNever; }

    std::shared_ptr<Request> find(std::uint16_t id) const {
        const auto entry = byId_.find(id);
        return entry == byId_.end() ? nullptr : entry->second;
    }

    void continueAfter(std::uint16_t id) { lastId_ = id; }

    // Requires !full().
    std::uint16_t freeId() {
        while (byId_.size() >= kMostKept && !kept_.empty()) forget(*kept_.front());
        return nextFreeId(lastId_, byId_);
    }

    std::shared_ptr<Request> open(std::uint16_t id, const std::string& topic, Time deadline) {
        auto request = byId_[id] = std::make_shared<Request>();
        request->id = id;
        request->topic = topic;
        request->deadline = deadlines_.emplace_hint(deadlines_.end(), deadline, request.get());
        return request;
    }

    // Only the first outcome of a request counts (CLI-5).
    void end(std::uint16_t id, Outcome outcome) {
        std::shared_ptr<Request> request = find(id);
        if (!request || request->outcome) return;
        deadlines_.erase(request->deadline);
        request->outcome = std::move(outcome);
        if (request->completion || request->awaited) {
            byId_.erase(id);
            request->changed.notify_all();
        } else {
            request->placeInKept = kept_.insert(kept_.end(), request.get());
            keptBytes_ += request->outcome->response.size();
            while (keptBytes_ > kMostKeptBytes && kept_.size() > 1) forget(*kept_.front());
        }
        ended_(std::move(request));
    }

    // For an ended request that find() still knows.
    void forget(Request& request) {
        keptBytes_ -= request.outcome->response.size();
        kept_.erase(request.placeInKept);
        byId_.erase(std::uint16_t{request.id});
    }

    void expire(Time now) {
        while (nextDeadline() <= now) {
            const Request& request = *deadlines_.begin()->second;
            const std::string why = "no response to '" + request.topic + "' in time";
            end(request.id, {{}, failure<TimedOut>(why)});
        }
    }

    // Fails the requests that someone is waiting for. The others stay open, because their responses
    // may come on a later connection (REQ-6).
    void failAwaited(const Failure& why) {
        for (auto entry = deadlines_.begin(); entry != deadlines_.end();) {
            const Request& request = *(entry++)->second;
            if (request.completion || request.awaited) end(request.id, {{}, why});
        }
    }

    void cancelAll() {
        const Failure why = failure<RequestCanceled>("a clean start canceled the request");
        while (anyOpen()) end(deadlines_.begin()->second->id, {{}, why});
    }

private:
    // Outcomes that nobody has awaited are kept within these limits, the oldest going first.
    static constexpr std::size_t kMostKept = 60000;
    static constexpr std::size_t kMostKeptBytes = std::size_t{256} << 20;

    std::function<void(std::shared_ptr<Request>)> ended_;
    std::map<std::uint16_t, std::shared_ptr<Request>> byId_;
    std::multimap<Time, Request*> deadlines_;
    std::list<Request*> kept_;
    std::size_t keptBytes_ = 0;
    std::uint16_t lastId_ = 0;
};

}  // namespace tbus::detail
