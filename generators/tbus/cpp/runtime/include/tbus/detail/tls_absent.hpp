// Stands in for tls_openssl.hpp in a build without TLS.
#pragma once

#include <string>

#include "../bytes.hpp"
#include "../options.hpp"

namespace tbus::detail {

struct TlsContext {
    explicit TlsContext(const Options&) {
        throw InvalidArgument("this build has no TLS: configure it with -DTBUS_TLS=ON");
    }
};

// There is never one, because there is never a context.
struct TlsChannel {
    TlsChannel(const TlsContext&, const std::string&) {}
    void feed(const unsigned char*, std::size_t) {}
    std::size_t decrypt(unsigned char*, std::size_t) { return 0; }
    std::size_t encrypt(const unsigned char*, std::size_t) { return 0; }
    void takeOutgoing(Bytes&) {}
    bool isEstablished() const { return false; }
    bool isEnded() const { return true; }
    std::string fault() const { return {}; }
};

}  // namespace tbus::detail
