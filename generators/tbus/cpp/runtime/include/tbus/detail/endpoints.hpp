// Addresses as users type them. No I/O.
#pragma once

#include <sys/un.h>

#include <charconv>

#include "../addresses.hpp"
#include "../errors.hpp"
#include "../extensions/constants.hpp"
#include "../extensions/operators.hpp"
#include "labels.hpp"

namespace tbus::detail {

struct Endpoint {
    std::string host;
    std::string port;
    bool isUnix = false;  // the host is a socket's path

    std::string bareHost() const {
        const bool bracketed = host.size() > 2 && host.front() == '[' && host.back() == ']';
        return bracketed ? host.substr(1, host.size() - 2) : host;
    }

    std::string text() const {
        if (isUnix) return std::string(kUnixScheme) + host;
        const bool bare = host.find(':') != host.npos && host.front() != '[';
        return (bare ? "[" + host + "]" : host) + ":" + port;
    }
};

enum class Scheme { Plain, Tls, Session };

struct Brokers {
    std::vector<Endpoint> endpoints;
    Scheme scheme = Scheme::Plain;
};

inline std::string lowerCase(std::string text) {
    for (char& letter : text) {
        if (letter >= 'A' && letter <= 'Z') letter = static_cast<char>(letter - 'A' + 'a');
    }
    return text;
}

// Takes the scheme, if there is one that we know, off the address.
inline Scheme takeScheme(std::string& address) {
    const std::size_t end = address.find("://");
    const std::string name = end == address.npos ? "" : lowerCase(address.substr(0, end));
    if (name != "tbus" && name != "tbuss" && name != kSessionScheme) return Scheme::Plain;
    address.erase(0, end + 3);
    return name == "tbus" ? Scheme::Plain : name == "tbuss" ? Scheme::Tls : Scheme::Session;
}

inline Endpoint parseUnix(const std::string& address) {
    const std::string path = address.substr(kUnixScheme.size());
    if (!startsWith(path, "/") || path.back() == '/' || path.find('\0') != path.npos) {
        throw InvalidArgument("'" + address + "' names no socket: write its whole path, as in " +
                              std::string(kUnixScheme) + "/run/tbus.sock");
    }
    if (constexpr std::size_t longest = sizeof(sockaddr_un::sun_path) - 1; path.size() > longest) {
        throw InvalidArgument("cannot use '" + path + "': a socket's path may have " +
                              std::to_string(longest) + " bytes");
    }
    return {path, "", true};
}

inline Endpoint parseEndpoint(const std::string& address, int defaultPort) {
    if (startsWith(lowerCase(address), kUnixScheme)) return parseUnix(address);
    std::string host = address;
    if (!host.empty() && host.back() == '/') host.pop_back();
    int port = defaultPort;
    const std::size_t colon = host.rfind(':');
    if (colon != host.npos && (colon == host.find(':') || host[colon - 1] == ']')) {
        const char* end = host.data() + host.size();
        port = 0;
        if (std::from_chars(host.data() + colon + 1, end, port).ptr != end) port = 0;
        host.resize(colon);
    }
    if (host.empty() || address.find("://") != address.npos ||
        host.find_first_of("/@ \t\r\n") != host.npos) {
        throw InvalidArgument("'" + address + "' is not an address: write host, host:port, " +
                              "[::1]:port, or one of them behind tbus://, tbuss:// or retcp://");
    }
    if (port < 1 || port > 0xFFFF) {
        throw InvalidArgument("the port of '" + address + "' must be from 1 to 65535");
    }
    return {host, std::to_string(port)};
}

// `port` is for the addresses that name none.
inline Brokers parseAddresses(const Addresses& addresses, std::optional<int> port) {
    Brokers brokers;
    for (const std::string& list : addresses.texts) {
        for (const std::string_view entry : split(list, ",")) {
            std::string address(entry);
            address.erase(address.find_last_not_of(" \t\r\n") + 1);
            address.erase(0, address.find_first_not_of(" \t\r\n"));
            const Scheme scheme = takeScheme(address);
            if (std::exchange(brokers.scheme, scheme) != scheme && !brokers.endpoints.empty()) {
                invalid("the addresses", "must be all plain, all tbuss:// or all retcp://");
            }
            const int usual = scheme == Scheme::Session ? int{kSessionPort} : int{kDefaultPort};
            brokers.endpoints.push_back(parseEndpoint(address, port.value_or(usual)));
        }
    }
    if (brokers.endpoints.empty()) invalid("the list of addresses", "is empty");
    return brokers;
}

}  // namespace tbus::detail
