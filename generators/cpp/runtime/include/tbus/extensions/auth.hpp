// A token in CONNECT, and the refusals that go with it.
#pragma once

#include <arpa/inet.h>

#include "../codec.hpp"
#include "../detail/socket.hpp"
#include "../extended_codec.hpp"
#include "../options.hpp"

namespace tbus::detail {

class Credentials {
public:
    explicit Credentials(const Options& options)
        : source_(options.tokenSource), token_(options.token.value_or("")) {
        if (options.token && source_) invalid("a token", "cannot go with a tokenSource");
        if (options.token && !isUsable(token_)) invalid("the token", "must be text, and not empty");
    }

    // Runs the application's code, so no lock may be held. Only the connection's thread calls it.
    void refresh() {
        if (!source_) return;
        try {
            token_ = source_();
        } catch (...) {
            throw Disconnected("tokenSource threw");  // its text may hold a secret
        }
        if (!isUsable(token_)) throw Disconnected("tokenSource gave no token");
    }

    Bytes encode(const wire::Connect& greeting) const {
        if (token_.empty()) return wire::encode(greeting);
        wire::extended::Connect packet;
        packet.cleanStart = greeting.cleanStart;
        packet.keepAlive = greeting.keepAlive;
        packet.clientId = greeting.clientId;
        packet.hasToken = true;
        packet.token = token_;
        return wire::extended::encode(packet);
    }

    // A broker's words, which may quote the token.
    std::optional<std::string> redact(std::optional<std::string> text) const {
        if (!text || token_.empty()) return text;
        const std::string mask = "[token]";
        for (std::size_t at = 0; (at = text->find(token_, at)) != text->npos; at += mask.size()) {
            text->replace(at, token_.size(), mask);
        }
        return text;
    }

    const char* hint(unsigned connackCode) const {
        if (token_.empty() && connackCode == Codes::BadToken) return "; this client has no token";
        if (token_.empty() || connackCode != Codes::MalformedPacket) return "";
        return "; a broker without the auth extension takes no token";
    }

    static bool isFinalRefusal(unsigned connackCode) {
        return connackCode == Codes::BadToken || connackCode == Codes::NotAuthorized;
    }

    // A fresh token may succeed where one that has expired cannot.
    bool isFinalDisconnect(unsigned code) const {
        return code == wire::extended::DisconnectReason::NotAuthorized && !source_;
    }

    // TLS is kept after a redirect. Without it, a token that was to stay on this host does.
    bool mayFollow(const Endpoint& home, const Endpoint& target, bool isTls) const {
        return token_.empty() || isTls || isLocal(target) || !isLocal(home);
    }

private:
    using Codes = wire::extended::ConnackReason;

    static bool isUsable(const std::string& token) { return !token.empty() && isUtf8(token); }

    static bool isLocal(const Endpoint& endpoint) {
        const std::string host = endpoint.bareHost();
        unsigned char version4[4];
        if (::inet_pton(AF_INET, host.c_str(), version4) == 1) return version4[0] == 127;
        in6_addr version6;
        if (::inet_pton(AF_INET6, host.c_str(), &version6) != 1) return host == "localhost";
        return IN6_IS_ADDR_LOOPBACK(&version6);
    }

    const std::function<std::string()> source_;
    std::string token_;
};

}  // namespace tbus::detail
