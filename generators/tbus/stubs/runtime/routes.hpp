// The part of the stubs that no service file changes.
//
// A filter can only end in a wildcard, so `a/{x}/b` is subscribed as `a/#`, and the other levels
// are compared here. Several declared topics can then have one filter, for which a client has one
// handler. That handler is a Dispatcher.
#pragma once

#include <algorithm>
#include <map>
#include <mutex>
#include <optional>
#include <vector>

#include "client.hpp"

namespace tbus {

/// A handler for a declared topic or service. Give it to a stub's subscribe().
struct Route {
    std::string name;
    std::string declared;
    std::string filter;
    bool answers = false;
    std::function<void(ReceivedMessage&, const std::vector<std::string>& parameters)> run;
};

namespace detail::routes {

inline bool isParameter(const std::string& level) {
    return level == kWildcard || startsWith(level, "{");
}

// The last of at `most` levels is all the rest.
inline std::vector<std::string> split(const std::string& topic, std::size_t most = SIZE_MAX) {
    std::vector<std::string> levels;
    for (std::size_t at = 0;;) {
        const auto end = levels.size() + 1 < most ? topic.find(kLevelSeparator, at) : topic.npos;
        levels.push_back(topic.substr(at, end - at));
        if (end == topic.npos) return levels;
        at = end + kLevelSeparator.size();
    }
}

// It ends in a wildcard at the first parameter that has no value.
inline std::string fill(const std::string& declared,
                        const std::vector<std::optional<std::string>>& values) {
    std::string filter;
    auto next = values.begin();
    for (const std::string& level : split(declared)) {
        const auto value = isParameter(level) ? *next++ : level;
        if (!value) {
            if (std::none_of(next, values.end(), [](auto& each) { return each.has_value(); })) {
                return filter.append(kWildcard);
            }
            throw InvalidArgument("in '" + declared + "', a later parameter needs " + level +
                                  " as well");
        }
        const auto holds = [&](std::string_view part) { return value->find(part) != value->npos; };
        if (holds(kWildcard) || (holds(kLevelSeparator) && level != kWildcard) ||
            (filter.empty() && startsWith(*value, kSystemTopicPrefix))) {
            throw InvalidArgument(level + " in '" + declared + "' cannot be '" + *value + "'");
        }
        filter.append(*value).append(kLevelSeparator);
    }
    return filter.substr(0, filter.size() - kLevelSeparator.size());
}

// Their values in `topic`, or nothing if it is another topic.
inline std::optional<std::vector<std::string>> parameters(const std::string& declared,
                                                          const std::string& topic) {
    const auto wanted = split(declared);
    const auto levels = split(topic, wanted.size() + (wanted.back() != kWildcard));
    if (levels.size() != wanted.size() || startsWith(topic, kSystemTopicPrefix)) return {};
    std::vector<std::string> values;
    for (std::size_t at = 0; at < levels.size(); ++at) {
        if (isParameter(wanted[at])) {
            values.push_back(levels[at]);
        } else if (levels[at] != wanted[at]) {
            return {};
        }
    }
    return values;
}

inline std::string subscription(const Route& route, std::string group) {
    if (group.empty()) return route.filter;
    if (group.find(kLevelSeparator) != group.npos) {
        throw InvalidArgument("a group cannot be '" + group + "'");
    }
    // Or a member that has only another route with this filter would be given our work.
    if (route.filter.find(kWildcard) != group.npos) group += "." + route.name;
    return std::string(kSharePrefix).append(group).append(kLevelSeparator).append(route.filter);
}

// A caller's format for Topic and Service. Two payloads may have one type and different bytes.
template <auto Encode, auto Decode = nullptr>
struct Codec {
    template <class...>
    struct Format {
        static constexpr auto encode = Encode;
        static constexpr auto decode = Decode;
    };
};

struct Dispatcher {
    std::map<std::string, std::shared_ptr<const Route>> routes;  // by declared topic
};

// All stubs on a client share its dispatchers. Each lives for as long as its subscription holds it.
struct Dispatchers {
    std::mutex mutex;  // for their routes too
    std::map<std::pair<const void*, std::string>, std::weak_ptr<Dispatcher>> byFilter;

    static Dispatchers& all() {
        static auto* const dispatchers = new Dispatchers;  // handlers may run during exit()
        return *dispatchers;
    }

    void forgetEnded() {
        const std::lock_guard lock(mutex);
        for (auto at = byFilter.begin(); at != byFilter.end();) {
            at = at->second.expired() ? byFilter.erase(at) : std::next(at);
        }
    }
};

inline void dispatch(const Dispatcher& dispatcher, ReceivedMessage& message) {
    std::unique_lock lock(Dispatchers::all().mutex);
    for (const auto& [declared, held] : dispatcher.routes) {
        if (const auto values = parameters(declared, message.getTopic())) {
            const auto route = held;
            lock.unlock();
            return route->run(message, *values);
        }
    }
}

}  // namespace detail::routes

/// What every generated Stub derives from. It refers to the client, which must outlive its use.
/// Destroying it ends no subscription.
template <>
class Topic<Route> {
public:
    explicit Topic(TBusClient& client) : client_(&client) {}

    TBusClient& client() const { return *client_; }

    /// Starts these routes. The clients of one `group` share the work.
    void subscribe(const std::vector<Route>& routes, const std::string& group = "") const {
        change(routes, group, true);
    }

    void unsubscribe(const std::vector<Route>& routes, const std::string& group = "") const {
        change(routes, group, false);
    }

private:
    struct Change {
        std::string filter;
        std::shared_ptr<detail::routes::Dispatcher> dispatcher;  // null: unsubscribe
        detail::Role role;
    };

    void change(const std::vector<Route>& routes, const std::string& group, bool add) const {
        // Narrow filters come first, or a wide one would fetch their stored messages and drop them.
        std::map<std::pair<std::size_t, std::string>, std::vector<Route>, std::greater<>> byFilter;
        for (const Route& route : routes) {
            const std::size_t narrowness = route.filter.find(detail::kWildcard);
            byFilter[{narrowness, detail::routes::subscription(route, group)}].push_back(route);
        }
        detail::routes::Dispatchers::all().forgetEnded();
        for (const auto& [key, own] : byFilter) {
            const Change each = changed(key.second, own, add);
            auto handler = [dispatcher = each.dispatcher](ReceivedMessage* message) {
                detail::routes::dispatch(*dispatcher, *message);
            };
            if (each.dispatcher) {
                client_->session()->subscribe(each.filter, std::move(handler), each.role);
            } else {
                client_->unsubscribe(each.filter);
            }
        }
    }

    Change changed(const std::string& filter, const std::vector<Route>& routes, bool add) const {
        auto& all = detail::routes::Dispatchers::all();
        const std::pair key(static_cast<const void*>(client_->session().get()), filter);
        const std::lock_guard lock(all.mutex);
        auto dispatcher = all.byFilter[key].lock();
        if (!dispatcher) dispatcher = std::make_shared<detail::routes::Dispatcher>();
        auto kept = dispatcher->routes;
        for (const Route& route : routes) {
            kept.erase(route.declared);
            if (add) kept.emplace(route.declared, std::make_shared<Route>(route));
        }
        if (kept.empty()) {  // its routes stay, for the work that a group has been given
            all.byFilter.erase(key);
            return {filter, nullptr, detail::Role::Listening};
        }
        // One that only listens must not keep a request from its service, or from the store.
        const bool answers =
            std::any_of(kept.begin(), kept.end(), [](auto& each) { return each.second->answers; });
        dispatcher->routes = std::move(kept);
        all.byFilter[key] = dispatcher;
        return {filter, dispatcher, answers ? detail::Role::Answering : detail::Role::Listening};
    }

    TBusClient* client_;
};

// It is a Topic because only those, the client's friends, may listen without answering.
using Subscriber = Topic<Route>;

}  // namespace tbus
