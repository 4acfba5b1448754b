// Shared subscriptions: a member gets a message under the message's own topic.
#pragma once

#include <optional>

#include "constants.hpp"

namespace tbus::detail {

// What follows the group's name, if this is a shared filter.
inline std::optional<std::string_view> sharedFilter(std::string_view filter) {
    if (filter.substr(0, kSharePrefix.size()) != kSharePrefix) return std::nullopt;
    const std::size_t end = filter.find(kLevelSeparator, kSharePrefix.size());
    if (end == filter.npos) return std::nullopt;
    return filter.substr(end + kLevelSeparator.size());
}

}  // namespace tbus::detail
