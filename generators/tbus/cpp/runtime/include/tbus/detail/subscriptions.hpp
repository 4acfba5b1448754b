// Which subscriptions match a topic, and how they rank. No I/O.
#pragma once

#include <limits>
#include <map>
#include <vector>

#include "../extensions/operators.hpp"
#include "../extensions/shared.hpp"
#include "../message.hpp"
#include "constants.hpp"
#include "labels.hpp"
#include "text.hpp"
#include "workers.hpp"

namespace tbus::detail {

inline void checkTopic(const std::string& topic) {
    if (topic.empty()) invalid("a topic", "may not be empty");
    if (topic.find(kWildcard) != topic.npos) invalid("a topic", "may not hold the wildcard");
}

// Whether an extension gives this filter a meaning of its own.
inline bool isExtendedFilter(std::string_view filter) {
    return sharedFilter(filter) || isOperatorFilter(filter);
}

// An exact filter is the most specific, and then the longer prefix. A shared filter comes after
// the plain one that it names.
inline std::size_t specificity(std::string_view filter) {
    const auto shared = sharedFilter(filter);
    const std::size_t prefix = shared.value_or(filter).find(kWildcard);
    return 2 * std::min(prefix, std::numeric_limits<std::size_t>::max() / 2) + !shared;
}

enum class Role {
    Answering,
    Listening,  // SUB-11
    Watching,   // SUB-10
};

struct Subscription {
    Subscription(const std::string& name, Handler function, Role what)
        : filter(name),
          handler(std::move(function)),
          role(what),
          rank(specificity(filter)),
          isExtended(isExtendedFilter(filter)),
          declaresListening(what == Role::Listening && !startsWith(filter, kSystemTopicPrefix)) {}

    const std::string filter;
    const Handler handler;  // empty while a session's filter from an earlier run has none
    const Role role;
    const std::size_t rank;
    const bool isExtended;
    const bool declaresListening;
    std::shared_ptr<TaskQueue> queue;  // passed on to a handler that replaces this one
    bool isGranted = false;
    bool isUnsubscribed = false;  // unsubscribed, and kept for what is still on its way
};

// By filter.
using Subscriptions = std::map<std::string, std::shared_ptr<Subscription>>;
using SubscriptionList = std::vector<std::shared_ptr<Subscription>>;

inline bool extendedFilterMatches(std::string_view filter, const std::string& topic) {
    const auto shared = sharedFilter(filter);
    if (shared) filter = *shared;
    if (isOperatorFilter(filter)) return isResultOf(filter, topic);
    if (!shared) return false;
    if (filter == kWildcard) return !startsWith(topic, kSystemTopicPrefix);
    const std::size_t wildcard = filter.find(kWildcard);
    if (wildcard == filter.npos) return filter == topic;
    return startsWith(std::string(topic).append(kLevelSeparator), filter.substr(0, wildcard));
}

// The subscriptions that match, the most specific first. `anyExtended` and `anyWatching` say
// whether the client has ever had such a subscription.
inline SubscriptionList matching(const Subscriptions& subscriptions, const std::string& topic,
                       const std::optional<Label>& label, bool anyExtended, bool anyWatching) {
    SubscriptionList found;
    const auto add = [&](const std::string& filter, bool isListed = false) {
        const auto entry = subscriptions.find(filter);
        if (entry == subscriptions.end() || (label && entry->second->isExtended != isListed))
            return;
        if (anyExtended && std::count(found.begin(), found.end(), entry->second)) return;
        const auto isBehind = [&](const auto& other) { return other->rank < entry->second->rank; };
        found.insert(std::find_if(found.begin(), found.end(), isBehind), entry->second);
    };
    if (label) {
        for (const std::string& filter : label->filters) add(filter, true);
        if (!label->isForPlainFilters) return found;
    } else if (anyExtended) {
        auto entry = subscriptions.lower_bound(std::string(kSystemTopicPrefix));
        for (; entry != subscriptions.end() && startsWith(entry->first, kSystemTopicPrefix);
             ++entry) {
            if (extendedFilterMatches(entry->first, topic)) add(entry->first);
        }
    }
    add(topic);
    if (found.size() == subscriptions.size()) return found;

    // SUB-9: brokers differ on whether `a/#` matches `a`, and whether `#` matches a system topic.
    // If the broker sent such a message, it counts as a match.
    const std::size_t root =
        anyWatching && startsWith(topic, kWatchPrefix) ? kWatchPrefix.size() : 0;
    std::string filter = std::string(topic).append(kLevelSeparator);
    for (std::size_t end = filter.size(); end > root; --end) {
        if (filter.compare(end - 1, kLevelSeparator.size(), kLevelSeparator) != 0) continue;
        filter.resize(end - 1 + kLevelSeparator.size());
        add(filter.append(kWildcard));
    }
    const bool isSystem = startsWith(std::string_view(topic).substr(root), kSystemTopicPrefix);
    // A late message for a shared or operator filter that has ended must not go to `#`.
    const auto isStray = [&] { return label || (anyExtended && isOperatorFilter(topic)); };
    if (!isSystem || (found.empty() && !isStray())) add(topic.substr(0, root).append(kWildcard));
    return found;
}

}  // namespace tbus::detail
