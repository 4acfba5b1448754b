// SUB-12: the broker's note of which shared and operator filters a PUBLISH is for.
#pragma once

#include <charconv>
#include <optional>
#include <string>
#include <vector>

#include "../extensions/operators.hpp"

namespace tbus::detail {

struct Label {
    std::vector<std::string> filters;
    bool isForPlainFilters = true;  // as well as for those listed
};

inline bool startsWith(std::string_view text, std::string_view prefix) {
    return text.substr(0, prefix.size()) == prefix;
}

inline std::string percentDecoded(std::string_view text) {
    std::string decoded;
    for (std::size_t at = 0; at < text.size(); ++at) {
        const char* digits = text.data() + at + 1;
        unsigned char code = 0;
        const bool isEscape = text[at] == '%' && text.size() - at > 2 &&
                              std::from_chars(digits, digits + 2, code, 16).ptr == digits + 2;
        decoded += isEscape ? static_cast<char>(code) : text[at];
        if (isEscape) at += 2;
    }
    return decoded;
}

// Takes the label, if there is one, off the topic.
inline std::optional<Label> takeLabel(std::string& topic) {
    if (!startsWith(topic, kLabelPrefix)) return std::nullopt;
    const std::size_t end = topic.find(kLevelSeparator, kLabelPrefix.size());
    if (end == topic.npos) return std::nullopt;
    const auto list = std::string_view(topic).substr(0, end).substr(kLabelPrefix.size());
    Label label;
    label.isForPlainFilters = !startsWith(list, kLabelSeparator);
    for (const std::string_view entry : split(list, kLabelSeparator)) {
        if (!entry.empty()) label.filters.push_back(percentDecoded(entry));
    }
    topic.erase(0, end + kLevelSeparator.size());
    return label;
}

}  // namespace tbus::detail
