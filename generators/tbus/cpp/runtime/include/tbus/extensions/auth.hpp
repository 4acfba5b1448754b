// A token in CONNECT, and the refusals that go with it.
#pragma once

#include "../codec.hpp"
#include "../detail/socket.hpp"
#include "../extended_codec.hpp"
#include "../options.hpp"

namespace tbus::detail {

class Credentials {
public:
    explicit Credentials(const Options& options)
        : source_(options.tokenSource),
          allowsPlain_(options.allowPlainToken),
          token_(options.token.value_or("")) {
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

    const std::string& token() const { return token_; }

    Bytes encode(const wire::Connect& connectPacket) const {
        if (token_.empty()) return wire::encode(connectPacket);
        wire::extended::Connect packet;
        packet.cleanStart = connectPacket.cleanStart;
        packet.keepAlive = connectPacket.keepAlive;
        packet.clientId = connectPacket.clientId;
        packet.hasToken = true;
        packet.token = token_;
        return wire::extended::encode(packet);
    }

    // Removes the token from a broker's text, which may quote it.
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

    bool maySend(const Address& peer, bool isTls) const {
        return token_.empty() || isTls || allowsPlain_ || peer.isLoopback();
    }

private:
    using Codes = wire::extended::ConnackReason;

    static bool isUsable(const std::string& token) { return !token.empty() && isUtf8(token); }

    const std::function<std::string()> source_;
    const bool allowsPlain_;
    std::string token_;
};

}  // namespace tbus::detail
