// Checks a client's settings, and makes the kind of Session that its addresses ask for.
#pragma once

#include "session.hpp"

namespace tbus::detail {

// Set by resilient.hpp. So a program that does not include that header needs no SQLite, and one
// may include it in some units only.
inline std::shared_ptr<Session> (*makeResilientSession)(std::string clientId,
                                                        const std::vector<Endpoint>& endpoints,
                                                        Options options) = nullptr;

inline std::shared_ptr<Session> makeSession(std::string clientId, const Addresses& addresses,
                                            std::optional<int> port, Options options) {
    const auto [endpoints, scheme] = parseAddresses(addresses, port);
    if (!(options.connectRetry >= 0)) invalid("connectRetry", "must be 0 or more seconds");
    if (options.maxPacket == 0u) invalid("maxPacket", "must be above 0");
    if (options.handlerAttempts == 0u) invalid("handlerAttempts", "must be above 0");
    options.tls |= scheme == Scheme::Tls;
    options.reconnect |= scheme == Scheme::Session || endpoints.size() > 1;
    if (scheme != Scheme::Session) {
        if (options.sessionStore || options.sessionValidity || options.handlerAttempts) {
            invalid("sessionStore, sessionValidity and handlerAttempts", "need a retcp:// address");
        }
        return std::make_shared<Session>(std::move(clientId), endpoints, std::move(options));
    }
    if (!makeResilientSession) {
        invalid("a retcp:// address",
                "needs the CMake target tbus::resilient, or <tbus/resilient.hpp> and -lsqlite3");
    }
    options.followServerReference = false;  // a broker names the plain ports of others
    return makeResilientSession(std::move(clientId), endpoints, std::move(options));
}

}  // namespace tbus::detail
