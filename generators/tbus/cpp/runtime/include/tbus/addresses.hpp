// Where a client finds its broker.
#pragma once

#include <initializer_list>
#include <string>
#include <utility>
#include <vector>

namespace tbus {

/// One address, or several to fail over between, as a list or with commas between them. Each is
/// `host`, `host:port` or `[::1]:port`, perhaps behind `tbus://`, `tbuss://` for TLS, or `retcp://`
/// for a session. `tbus+unix:///path` is a Unix socket.
struct Addresses {
    Addresses(const char* text) : texts{text} {}
    Addresses(std::string text) : texts{std::move(text)} {}
    Addresses(std::initializer_list<std::string> list) : texts(list) {}
    Addresses(std::vector<std::string> list) : texts(std::move(list)) {}

    std::vector<std::string> texts;
};

}  // namespace tbus
