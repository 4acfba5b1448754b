// Which handlers a topic is for. No I/O.
#pragma once

#include <map>
#include <vector>

#include "../extensions/operators.hpp"
#include "../extensions/shared.hpp"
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

// Whether an extension gives this filter a meaning of its own.
inline bool isExtendedFilter(std::string_view filter) {
    return sharedFilter(filter) || isOperatorFilter(filter);
}

inline bool extendedFilterMatches(std::string_view filter, const std::string& topic) {
    const auto shared = sharedFilter(filter);
    if (shared) filter = *shared;
    if (isOperatorFilter(filter)) return isResultOf(filter, topic);
    if (!shared) return false;
    if (filter == kWildcard) return topic.rfind(kSystemTopicPrefix, 0) != 0;
    const std::size_t wildcard = filter.find(kWildcard);
    if (wildcard == filter.npos) return filter == topic;
    return std::string(topic).append(kLevelSeparator).rfind(filter.substr(0, wildcard), 0) == 0;
}

// The most specific first. The extensions' filters come right after the exact one.
inline std::vector<std::shared_ptr<Subscription>> matching(const Subscriptions& subscriptions,
                                                           const std::string& topic,
                                                           bool anyExtended) {
    std::vector<std::shared_ptr<Subscription>> found;
    const auto add = [&](const std::string& filter) {
        const auto entry = subscriptions.find(filter);
        if (entry == subscriptions.end()) return;
        if (anyExtended && std::count(found.begin(), found.end(), entry->second)) return;
        found.push_back(entry->second);
    };
    add(topic);
    if (anyExtended) {
        auto entry = subscriptions.lower_bound(std::string(kSystemTopicPrefix));
        for (; entry != subscriptions.end(); ++entry) {
            if (entry->first.rfind(kSystemTopicPrefix, 0) != 0) break;
            if (extendedFilterMatches(entry->first, topic)) add(entry->first);
        }
    }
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
