// Filters that the broker computes: their results come under topics that the filter implies.
#pragma once

#include <algorithm>
#include <iterator>
#include <vector>

#include "constants.hpp"

namespace tbus::detail {

inline std::vector<std::string_view> split(std::string_view text, std::string_view separator) {
    std::vector<std::string_view> pieces;
    for (;;) {
        const std::size_t end = text.find(separator);
        pieces.push_back(text.substr(0, end));
        if (end == text.npos) return pieces;
        text.remove_prefix(end + separator.size());
    }
}

// OP-1: the first level names an operator. The filter may still be a bad one.
inline bool isOperatorFilter(std::string_view filter) {
    if (filter.substr(0, kSystemTopicPrefix.size()) != kSystemTopicPrefix) return false;
    const auto pieces = split(filter.substr(0, filter.find(kLevelSeparator)), kSystemTopicPrefix);
    return std::any_of(pieces.begin(), pieces.end(), [](std::string_view piece) {
        const std::string_view name = piece.substr(0, piece.find(';'));
        return std::count(std::begin(kOperatorNames), std::end(kOperatorNames), name) > 0;
    });
}

// OP-13: whether a message on `topic` can be a result of that operator filter, however named.
inline bool isResultOf(std::string_view filter, std::string_view topic) {
    auto wanted = split(filter, kLevelSeparator);
    auto levels = split(topic, kLevelSeparator);
    if (wanted.back() == kWildcard && levels.size() >= wanted.size()) {
        wanted.pop_back();
        levels.resize(wanted.size());
    }
    return std::equal(wanted.begin(), wanted.end(), levels.begin(), levels.end(),
                      [](auto want, auto level) { return want == level || want == kOneLevel; });
}

}  // namespace tbus::detail
