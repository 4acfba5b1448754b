// The byte stream to the broker, and the only class that knows how it is carried.
#pragma once

#include <algorithm>
#include <memory>

#include "socket.hpp"

#if defined(TBUS_TLS) && TBUS_TLS
#include "tls_openssl.hpp"
#else
#include "tls_absent.hpp"
#endif

namespace tbus::detail {

inline std::unique_ptr<TlsContext> tlsContextFor(const Options& options) {
    const bool wanted = options.tls || options.cafile || options.certfile || options.keyfile;
    return wanted ? std::make_unique<TlsContext>(options) : nullptr;
}

// Its owner makes one call at a time. Failures are thrown as Disconnected.
class Stream {
public:
    Stream() = default;

    // Starts to connect. When the stream is writable, finishConnecting() gives the outcome.
    explicit Stream(const Address& address) : socket_(address) {}

    void finishConnecting() { socket_.finishConnecting(); }

    // Reading and flushing advance the handshake. Until it is complete, writeSome() takes no bytes.
    void startTls(const TlsContext& context, const std::string& host) {
        tls_ = std::make_unique<TlsChannel>(context, host);
        tls_->takeOutgoing(unsent_);
    }

    bool isEstablished() const { return !tls_ || tls_->isEstablished(); }

    // Call checkNotEnded() after using the bytes.
    std::size_t readSome(unsigned char* data, std::size_t size) {
        if (!tls_) return socket_.readSome(data, size);
        // Leave room for a TLS record that began in an earlier read. Otherwise decrypted bytes
        // could stay in OpenSSL, where poll() cannot see them.
        tls_->feed(data, socket_.readSome(data, size - kRecordSize));
        const std::size_t count = tls_->decrypt(data, size);
        tls_->takeOutgoing(unsent_);
        return count;
    }

    void checkNotEnded() const {
        if (!tls_ || !tls_->isEnded()) return;
        if (hasTlsFault()) throw Disconnected(tls_->fault());
        throw ClosedByBroker();
    }

    std::size_t writeSome(const unsigned char* data, std::size_t size) {
        if (!tls_) return socket_.writeSome(data, size);
        if (hasUnsent() || !tls_->isEstablished()) return 0;
        const std::size_t count = tls_->encrypt(data, std::min(size, 4 * kRecordSize));
        checkNotEnded();
        tls_->takeOutgoing(unsent_);
        flush();
        return count;
    }

    // Whether TLS has bytes that the socket has yet to take.
    bool hasUnsent() const { return !unsent_.empty(); }

    void flush() {
        if (!hasUnsent()) return;
        const std::size_t count = socket_.writeSome(unsent_.data(), unsent_.size());
        unsent_.erase(unsent_.begin(), unsent_.begin() + static_cast<std::ptrdiff_t>(count));
    }

    // DISCONNECT has marked the end, so TLS's own notice of it is not needed.
    void finishWriting() { socket_.finishWriting(); }

    // Whether TLS itself reported an error, so that another attempt would fail in the same way.
    bool hasTlsFault() const { return tls_ && !tls_->fault().empty(); }

    // For a TLS connection that ended before its first packet. Many servers send no alert.
    std::string whyUnanswered() const {
        if (hasTlsFault()) return tls_->fault();
        if (isEstablished()) {
            return "it hung up after the handshake, and may want a client certificate it trusts";
        }
        return "it did not finish the handshake: it may not speak TLS, or want a client certificate";
    }

    // Counted at the socket, so they include the overhead of TLS.
    std::uint64_t bytesRead() const { return socket_.bytesRead(); }
    std::uint64_t bytesWritten() const { return socket_.bytesWritten(); }
    std::size_t bytesInTransit() const { return socket_.bytesInTransit(); }

    Address peer() const { return socket_.peer(); }
    int number() const { return socket_.number(); }

private:
    static constexpr std::size_t kRecordSize = 18 << 10;  // the largest, with its overhead

    Socket socket_;
    std::unique_ptr<TlsChannel> tls_;
    Bytes unsent_;
};

}  // namespace tbus::detail
