// Which handlers a topic is for. No I/O.
#pragma once

#include <map>
#include <vector>

#include "../message.hpp"
#include "primitives.hpp"
#include "workers.hpp"

namespace tbus::detail {

inline void checkTopic(const std::string& topic) {
    if (topic.empty()) invalid("a topic", "may not be empty");
    if (topic.find(kWildcard) != topic.npos) invalid("a topic", "may not hold the wildcard");
}

struct Subscription {
    Handler handler;
    std::shared_ptr<Lane> lane;  // passed on to a handler that replaces this one
};

// By filter.
using Subscriptions = std::map<std::string, std::shared_ptr<Subscription>>;

// The most specific first.
inline std::vector<std::shared_ptr<Subscription>> matching(const Subscriptions& subscriptions,
                                                           const std::string& topic) {
    std::vector<std::shared_ptr<Subscription>> found;
    const auto add = [&](const std::string& filter) {
        const auto entry = subscriptions.find(filter);
        if (entry != subscriptions.end()) found.push_back(entry->second);
    };
    add(topic);
    if (found.size() == subscriptions.size()) return found;

    // SUB-9: the broker decides whether `a/#` covers `a`, and `#` a system topic, by sending them.
    std::string filter = std::string(topic).append(kLevelSeparator);
    for (std::size_t end = filter.size(); end > 0; --end) {
        if (filter.compare(end - 1, kLevelSeparator.size(), kLevelSeparator) != 0) continue;
        filter.resize(end - 1 + kLevelSeparator.size());
        add(filter.append(kWildcard));
    }
    if (found.empty() || topic.rfind(kSystemTopicPrefix, 0) != 0) add(std::string(kWildcard));
    return found;
}

}  // namespace tbus::detail
