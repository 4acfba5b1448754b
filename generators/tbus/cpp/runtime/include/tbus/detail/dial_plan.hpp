// Which broker to dial next. No I/O.
//
// A round tries each of the client's addresses once, in order, beginning with the one that worked
// last. The brokers that a full one names are tried straight after it.
#pragma once

#include <algorithm>
#include <deque>

#include "endpoints.hpp"
#include "failure.hpp"

namespace tbus::detail {

class DialPlan {
public:
    explicit DialPlan(const std::vector<Endpoint>& endpoints) : current_{endpoints.front(), 0} {
        for (const Endpoint& each : endpoints) given_.push_back({each});
    }

    std::size_t size() const { return given_.size(); }
    const Endpoint& endpoint() const { return current_.endpoint; }
    std::size_t index() const { return current_.index; }  // of the address that led to it
    bool isReferred() const { return current_.isReferred; }
    bool isFirstRound() const { return rounds_ <= 1; }
    bool isRoundOver() const { return round_.empty(); }

    bool isExhausted() const {
        return std::all_of(given_.begin(), given_.end(), [](auto& each) { return each.isOut; });
    }

    void restart() {
        noteConnected();
        first_ = rounds_ = 0;
    }

    // Requires !isExhausted().
    void advance() {
        if (isRoundOver()) beginRound();
        current_ = std::move(round_.front());
        round_.pop_front();
    }

    void repeat() { round_.push_front(current_); }

    void refer(const std::vector<Endpoint>& others) {
        for (auto each = others.rbegin(); each != others.rend(); ++each) {
            round_.push_front({*each, index(), true});
        }
    }

    // Another attempt at this address would fail in the same way.
    void ruleOut() {
        given_[index()].isOut = true;
        while (!isRoundOver() && round_.front().index == index()) round_.pop_front();
    }

    void noteConnected() {
        for (Given& each : given_) each = {each.endpoint};
        round_.clear();
        first_ = index();
    }

    // Dialing a broker that has fallen silent takes long, so it goes last.
    void noteSilent() { first_ = index() + 1; }

    // Returns a failure that names every address that has failed, each with its latest cause.
    Failure noteFailure(const Failure& why) {
        if (size() == 1) return why;
        given_[index()].cause = textOf(why);
        std::string causes;
        for (const Given& each : given_) {
            if (!each.cause.empty()) causes += (causes.empty() ? "" : "; ") + each.cause;
        }
        return reworded(why, causes);
    }

private:
    struct Given {
        Endpoint endpoint;
        bool isOut = false;
        std::string cause{};
    };

    struct Attempt {
        Endpoint endpoint;
        std::size_t index;
        bool isReferred = false;
    };

    void beginRound() {
        ++rounds_;
        for (std::size_t step = 0; step < size(); ++step) {
            const std::size_t at = (first_ + step) % size();
            if (!given_[at].isOut) round_.push_back({given_[at].endpoint, at});
        }
    }

    std::vector<Given> given_;
    std::deque<Attempt> round_;
    Attempt current_;
    std::size_t first_ = 0;
    std::size_t rounds_ = 0;
};

}  // namespace tbus::detail
