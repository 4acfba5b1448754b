// Sessions that outlive connections and processes. With this header and SQLite, a TBusClient takes
// a retcp:// address. The CMake target tbus::resilient brings both.
#pragma once

#include "client.hpp"
#include "extensions/resilient/inbox.hpp"

namespace tbus::detail {

inline const bool kHasResilientSessions = [] {
    makeResilientSession = [](std::string clientId, const std::vector<Endpoint>& endpoints,
                              Options options) -> std::shared_ptr<Session> {
        return std::make_shared<resilient::ResilientSession>(std::move(clientId), endpoints,
                                                             std::move(options));
    };
    return true;
}();

}  // namespace tbus::detail
