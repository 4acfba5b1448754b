// What a broker says that it has switched on.
#pragma once

#include <map>
#include <string>

#include "constants.hpp"

namespace tbus::detail {

inline std::string_view trimmed(std::string_view text) {
    constexpr std::string_view kSpace = " \t\r\n";
    const std::size_t first = text.find_first_not_of(kSpace);
    if (first == text.npos) return {};
    return text.substr(first, text.find_last_not_of(kSpace) + 1 - first);
}

// The members of a JSON object, each value as its text. None if it is no object.
inline std::map<std::string, std::string> jsonMembers(std::string_view object) {
    object = trimmed(object);
    if (object.empty() || object.front() != '{') return {};
    std::map<std::string, std::string> members;
    std::string_view key;
    std::size_t start = 1, depth = 0;
    bool inString = false;
    for (std::size_t at = 1; at < object.size(); ++at) {
        const char next = object[at];
        if (inString) {
            if (next == '\\') ++at;
            inString = next != '"';
        } else if (next == '"') {
            inString = true;
        } else if (next == '{' || next == '[') {
            ++depth;
        } else if (depth > 0) {
            if (next == '}' || next == ']') --depth;
        } else if (next == ':') {
            key = trimmed(object.substr(start, at - start));
            start = at + 1;
        } else if (next == ',' || next == '}') {
            if (key.size() < 2 || key.front() != '"' || key.back() != '"') return {};
            const std::string name(key.substr(1, key.size() - 2));
            members[name] = trimmed(object.substr(start, at - start));
            if (next == '}') return members;
            key = {};
            start = at + 1;
        }
    }
    return {};
}

// On a broker without extensions any client can answer, so an answer of another shape gives an
// empty list.
inline std::map<std::string, std::string> listedCapabilities(const std::string& response) {
    return jsonMembers(jsonMembers(response)["extensions"]);
}

}  // namespace tbus::detail
