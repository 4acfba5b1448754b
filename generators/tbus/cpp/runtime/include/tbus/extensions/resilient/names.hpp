// What a store is called, and whom it belongs to. Both are as the Python client has them, so either
// client can resume the other's session.
#pragma once

#include <cstdio>
#include <cstdlib>
#include <random>

#include "../../detail/endpoints.hpp"
#include "digests.hpp"

namespace tbus::detail::resilient {

inline std::string randomBytes(std::size_t count) {
    std::random_device source("/dev/urandom");
    std::string bytes;
    while (bytes.size() < count) bytes += static_cast<char>(source());
    return bytes;
}

// UTF-8 text as Python's repr() or, with `isAscii`, ascii() writes it.
inline std::string quoted(const std::string& text, bool isAscii) {
    const char quote = text.find('\'') != text.npos && text.find('"') == text.npos ? '"' : '\'';
    std::string out(1, quote);
    for (std::size_t at = 0, size = 0; at < text.size(); at += size) {
        unsigned code = static_cast<unsigned char>(text[at]);
        size = code < 0x80 ? 1 : code < 0xE0 ? 2 : code < 0xF0 ? 3 : 4;
        const std::string letter = text.substr(at, size);
        if (size > 1) code &= 0x7Fu >> size;
        for (const char more : letter.substr(1)) code = code << 6 | (more & 0x3F);
        if (const std::size_t known = std::string("\t\n\r\\").append(1, quote).find(letter);
            known != text.npos) {
            out += {'\\', known < 3 ? "tnr"[known] : letter[0]};
        } else if (code < 0x20 || (code >= 0x7F && (isAscii || code <= 0xA0 || code == 0xAD))) {
            char escape[11];
            std::snprintf(escape, sizeof escape,
                          code > 0xFFFF ? "\\U%08x" : code > 0xFF ? "\\u%04x" : "\\x%02x", code);
            out += escape;
        } else {
            out += letter;
        }
    }
    return out + quote;
}

// It is relative if the user has no home.
inline std::string stateFolder() {
    const char* chosen = std::getenv("XDG_STATE_HOME");
    if (chosen && *chosen == '/') return chosen;
    const char* home = std::getenv("HOME");
#ifdef __APPLE__
    return std::string(home ? home : "~") + "/Library/Application Support";
#else
    return std::string(home ? home : "~") + "/.local/state";
#endif
}

// The hash keeps apart names that differ only in case, or in what a file name cannot hold.
inline std::string defaultStorePath(const std::string& clientId, const Endpoint& broker) {
    constexpr std::size_t kShownLetters = 48;
    constexpr std::string_view kSafe = "abcdefghijklmnopqrstuvwxyz0123456789_.";
    std::string host = lowerCase(broker.bareHost());
    host.erase(host.find_last_not_of('.') + 1);
    if (host == "localhost") host = "127.0.0.1";
    std::string shown;
    for (const char letter : clientId + "-" + host + "-" + broker.port) {
        if (kSafe.find(lowerCase({letter})) != kSafe.npos) {
            shown += letter;
        } else if (shown.empty() || shown.back() != '-') {
            shown += '-';
        }
    }
    const std::string identity =
        "(" + quoted(clientId, true) + ", " + quoted(host, true) + ", " + broker.port + ")";
    return stateFolder() + "/tbus/client-" + shown.substr(0, kShownLetters) + "-" +
           toHex(sha256(identity).substr(0, 8)) + ".db";
}

}  // namespace tbus::detail::resilient
