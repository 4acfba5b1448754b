// The part of the stubs that no service file changes.
//
// A declared topic has its parameters last, and all that lies under its other levels is its own. So
// each route is one subscription of the client, such as `a/b/#` for `a/b/{x}`.
#pragma once

#include <algorithm>
#include <optional>
#include <vector>

#include "client.hpp"

namespace tbus {

/// A handler for a declared topic or service. Give it to a stub's subscribe().
struct Route {
    std::string filter;
    bool answers = false;  // if not, it must keep no request from its service, or from the store
    Handler run;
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
        if (holds(kWildcard) || (holds(kLevelSeparator) && level != kWildcard)) {
            throw InvalidArgument(level + " in '" + declared + "' cannot be '" + *value + "'");
        }
        filter.append(*value).append(kLevelSeparator);
    }
    return filter.substr(0, filter.size() - kLevelSeparator.size());
}

// Their values in `topic`, which the filter of `declared` has matched.
inline std::vector<std::string> parameters(const std::string& declared, const std::string& topic) {
    const auto wanted = split(declared);
    const auto levels = split(topic, wanted.size() + (wanted.back() != kWildcard));
    if (levels.size() != wanted.size()) {
        throw InvalidPayload("the topic has the wrong number of levels for '" + declared + "'");
    }
    return {levels.end() - std::count_if(wanted.begin(), wanted.end(), isParameter), levels.end()};
}

inline std::string subscription(const Route& route, const std::string& group) {
    if (group.empty()) return route.filter;
    if (group.find(kLevelSeparator) != group.npos) {
        throw InvalidArgument("a group cannot be '" + group + "'");
    }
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

}  // namespace detail::routes

/// What every generated Stub derives from. It refers to the client, which must outlive its use.
/// Destroying it ends no subscription.
class Subscriber {
public:
    explicit Subscriber(TBusClient& client) : client_(&client) {}

    TBusClient& client() const { return *client_; }

    /// Starts these routes. The clients of one `group` share the work.
    void subscribe(const std::vector<Route>& routes, const std::string& group = "") const {
        for (const Route& route : routes) {
            const std::string filter = detail::routes::subscription(route, group);
            if (route.answers) {
                client_->subscribe(filter, route.run);
            } else {
                client_->listen(filter, route.run);
            }
        }
    }

    void unsubscribe(const std::vector<Route>& routes, const std::string& group = "") const {
        for (const Route& route : routes) {
            client_->unsubscribe(detail::routes::subscription(route, group));
        }
    }

private:
    TBusClient* client_;
};

}  // namespace tbus
