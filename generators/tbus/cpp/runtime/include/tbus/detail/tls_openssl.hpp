// TLS through OpenSSL. It works on memory and never sees the socket, so it raises no SIGPIPE.
#pragma once

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>

#include <cstdlib>
#include <memory>
#include <string>
#include <system_error>

#include "../bytes.hpp"
#include "../options.hpp"
#include "key_log.hpp"

namespace tbus::detail {

// Also empties this thread's queue of errors, which the application may share.
inline std::string takeTlsError() {
    const unsigned long code = ERR_get_error();
    ERR_clear_error();
    if (ERR_GET_LIB(code) == ERR_LIB_SYS) {
        return std::generic_category().message(ERR_GET_REASON(code));
    }
    const char* reason = ERR_reason_error_string(code);
    return reason ? reason : "an unknown TLS error";
}

class TlsContext {
public:
    explicit TlsContext(const Options& options) {
        if (options.keyfile && !options.certfile) {
            throw InvalidArgument("a keyfile needs its certfile");
        }
        ERR_clear_error();
        context_.reset(SSL_CTX_new(TLS_client_method()));
        check(context_ != nullptr, "OpenSSL");
        if (SSL_CTX_get_min_proto_version(get()) < TLS1_2_VERSION) {
            check(SSL_CTX_set_min_proto_version(get(), TLS1_2_VERSION), "TLS 1.2");
        }
        SSL_CTX_set_options(get(), SSL_OP_NO_RENEGOTIATION);
        SSL_CTX_set_verify(get(), SSL_VERIFY_PEER, nullptr);
        if (options.cafile) {
            check(SSL_CTX_load_verify_locations(get(), options.cafile->c_str(), nullptr),
                  "the cafile " + *options.cafile);
        } else {
            check(SSL_CTX_set_default_verify_paths(get()), "the system's authorities");
        }
        if (const auto& own = options.certfile) identify(*own, options.keyfile.value_or(*own));
        if (const char* path = std::getenv("SSLKEYLOGFILE"); path && *path) logKeys(path);
    }

    SSL_CTX* get() const { return context_.get(); }

private:
    void identify(const std::string& certfile, const std::string& keyfile) {
        // OpenSSL would wait for an encrypted key's passphrase on the terminal.
        SSL_CTX_set_default_passwd_cb(get(), [](char*, int, int, void*) { return -1; });
        check(SSL_CTX_use_certificate_chain_file(get(), certfile.c_str()),
              "the certfile " + certfile);
        check(SSL_CTX_use_PrivateKey_file(get(), keyfile.c_str(), SSL_FILETYPE_PEM) == 1 &&
                  SSL_CTX_check_private_key(get()) == 1,
              "the key in " + keyfile);
    }

    void logKeys(const std::string& path) {
        check(SSL_CTX_set_app_data(get(), &keyLog_.emplace(path)), "SSLKEYLOGFILE");
        SSL_CTX_set_keylog_callback(get(), [](const SSL* ssl, const char* line) {
            static_cast<const KeyLog*>(SSL_CTX_get_app_data(SSL_get_SSL_CTX(ssl)))->append(line);
        });
    }

    static void check(long result, const std::string& what) {
        if (result != 1) throw InvalidArgument("cannot use " + what + ": " + takeTlsError());
    }

    std::optional<KeyLog> keyLog_;
    std::unique_ptr<SSL_CTX, decltype(&SSL_CTX_free)> context_{nullptr, SSL_CTX_free};
};

// One connection's TLS. Its owner makes one call at a time.
class TlsChannel {
public:
    TlsChannel(const TlsContext& context, const std::string& host)
        : ssl_(SSL_new(context.get()), SSL_free) {
        if (!ssl_) throw Disconnected(takeTlsError());
        SSL_set_bio(ssl(), BIO_new(BIO_s_mem()), BIO_new(BIO_s_mem()));
        if (!SSL_get_rbio(ssl()) || !SSL_get_wbio(ssl()) || !expectName(host)) {
            throw Disconnected("TLS cannot be set up for this host: " + takeTlsError());
        }
        SSL_set_connect_state(ssl());
        shakeHands();
    }

    void feed(const unsigned char* data, std::size_t size) {
        const int count = static_cast<int>(size);
        if (count == 0) return;
        if (BIO_write(SSL_get_rbio(ssl()), data, count) != count) throw std::bad_alloc();
    }

    std::size_t decrypt(unsigned char* data, std::size_t size) {
        if (!established_ && !shakeHands()) return 0;
        ERR_clear_error();
        std::size_t total = 0, count = 0;
        while (total < size && succeeded(SSL_read_ex(ssl(), data + total, size - total, &count))) {
            total += count;
        }
        return total;
    }

    std::size_t encrypt(const unsigned char* data, std::size_t size) {
        ERR_clear_error();
        std::size_t count = 0;
        return !ended_ && succeeded(SSL_write_ex(ssl(), data, size, &count)) ? count : 0;
    }

    void takeOutgoing(Bytes& into) {
        const std::size_t count = BIO_ctrl_pending(SSL_get_wbio(ssl()));
        if (count == 0) return;
        into.resize(into.size() + count);
        BIO_read(SSL_get_wbio(ssl()), into.data() + into.size() - count, static_cast<int>(count));
    }

    bool isEstablished() const { return established_; }
    bool isEnded() const { return ended_; }
    const std::string& fault() const { return fault_; }  // empty after an orderly end

private:
    SSL* ssl() const { return ssl_.get(); }

    bool expectName(const std::string& host) {
        std::string name = host.substr(0, host.find('%'));  // a certificate names no IPv6 zone
        if (!name.empty() && name.back() == '.') name.pop_back();  // SNI has no trailing dot
        // OpenSSL takes an empty name to mean any host, and a leading dot any in that domain.
        if (name.empty() || name.front() == '.') return false;
        X509_VERIFY_PARAM* checks = SSL_get0_param(ssl());
        if (X509_VERIFY_PARAM_set1_ip_asc(checks, name.c_str()) == 1) return true;
        X509_VERIFY_PARAM_set_hostflags(checks, X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS);
        return X509_VERIFY_PARAM_set1_host(checks, name.data(), name.size()) == 1 &&
               SSL_ctrl(ssl(), SSL_CTRL_SET_TLSEXT_HOSTNAME, TLSEXT_NAMETYPE_host_name,
                        name.data()) == 1;
    }

    bool shakeHands() {
        ERR_clear_error();
        return established_ = succeeded(SSL_do_handshake(ssl()));
    }

    bool succeeded(int result) {
        const int error = SSL_get_error(ssl(), result);
        if (error == SSL_ERROR_NONE) return true;
        if (error == SSL_ERROR_WANT_READ) return false;
        ended_ = true;
        if (error != SSL_ERROR_ZERO_RETURN) fault_ = explainFault();
        return false;
    }

    std::string explainFault() const {
        const std::string words = takeTlsError();
        if (const long verdict = SSL_get_verify_result(ssl()); verdict != X509_V_OK) {
            const std::string why = X509_verify_cert_error_string(verdict);
            return "its certificate cannot be trusted (" + why + ")";
        }
        const auto says = [&](const char* word) { return words.find(word) != words.npos; };
        if (says("alert") && (says("certificate") || says("unknown ca"))) {
            return "it wants a client certificate from an authority that it trusts (" + words + ")";
        }
        if (!established_ && !says("alert")) return "it does not seem to speak TLS (" + words + ")";
        return words;
    }

    std::unique_ptr<SSL, decltype(&SSL_free)> ssl_;
    bool established_ = false;
    bool ended_ = false;
    std::string fault_;
};

}  // namespace tbus::detail
