// A client's settings.
#pragma once

#include <cstddef>
#include <cstdint>
#include <exception>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "bytes.hpp"
#include "errors.hpp"
#include "packets.hpp"

namespace tbus {

enum class Bulking {
    Off,
    Adaptive,  ///< Joins messages that are already waiting, and holds none back.
    Window,    ///< As in the publication: holds steady traffic back, to join more messages.
};

/// Whether the broker keeps a request that nobody takes, for a subscriber that comes later.
enum class Store { Yes, No };

/// Whether a session outlives disconnect(), for a later connection to resume.
enum class KeepSession { No, Yes };

/// A message that a session has set aside, until it is replayed or discarded.
struct FailedMessage {
    std::int64_t id = 0;
    std::string topic;
    Bytes payload;
    std::optional<std::string> filter;  ///< Of the handler that failed, if one did.
    std::string reason;
    double time = 0;  ///< In seconds since 1970.
    bool isRequest = false;
    bool isReplayed = false;  ///< It waits for the next connection.
};

/// A message that may or may not have reached the broker, as it was given to publishMessage().
struct UnconfirmedMessage {
    std::string topic;
    Bytes payload;
    bool priority = false;
    std::uint32_t timeout = 0;
};

struct Options {
    /// Tell standard error about connections and subscriptions.
    bool logging = false;
    Bulking bulking = Bulking::Adaptive;

    /// After losing the connection, keep trying to connect again, and restore the subscriptions.
    /// What is published meanwhile is queued. Several addresses, or a session, turn this on.
    bool reconnect = false;
    /// When the broker is full, try the brokers that it names.
    bool followServerReference = false;

    /// Publishing waits while more than this is queued for the broker.
    std::size_t maxUnsentBytes = std::size_t{8} << 20;
    /// Reading pauses while more than this is queued for handlers.
    std::size_t maxUnhandledBytes = std::size_t{64} << 20;

    // These three, onUnconfirmed and onPacket are called one at a time, on a handler thread, and
    // may use the client.

    /// The connection ended, and not by disconnect(). It is not called again before
    /// onReconnected. Unset: a line on standard error.
    std::function<void(const Error&)> onConnectionLost;
    /// The connection is back, and so are the subscriptions.
    std::function<void()> onReconnected;
    /// A handler threw, a subscription was not restored, TLS failed while reconnecting, or the
    /// destructor found messages lost. Unset: a line on standard error.
    std::function<void(const std::exception&)> onError;

    // Any of these four turns TLS on, which needs a build with TBUS_TLS. The files are PEM.

    /// Verify the broker's certificate, and that it is for the host that was dialed.
    bool tls = false;
    /// The authorities to trust. Unset: the system's.
    std::optional<std::string> cafile{};
    /// This client's certificate, for a broker that asks for one.
    std::optional<std::string> certfile{};
    /// Its key. Unset: it is in `certfile`.
    std::optional<std::string> keyfile{};

    // For brokers with extensions.

    /// A request that has failed throws RequestFailed at once, and a handler that throws is
    /// reported to its requester.
    bool errorReplies = false;
    /// Names this client to the broker.
    std::optional<std::string> token{};
    /// In place of `token`: gives a fresh one for each connection. It runs on the connection's
    /// thread, and may not use the client.
    std::function<std::string()> tokenSource{};
    /// Send the token without TLS also to a broker that is not on this machine.
    bool allowPlainToken = false;

    /// With `reconnect`: these messages may have been lost with a connection, and are not sent
    /// again. Unset: a line on standard error, and the next flush() throws.
    std::function<void(const std::vector<UnconfirmedMessage>&)> onUnconfirmed{};

    /// Gets each packet of a type that a vendor's extension adds, in order. Unset: it is ignored.
    std::function<void(const wire::Packet&)> onPacket{};

    /// For how many seconds connectToBroker() keeps trying. It may be infinity.
    double connectRetry = 0;
    /// The bytes of the largest packet to send. A lower limit that the broker states comes first.
    /// With neither, it is 16 MiB.
    std::optional<std::size_t> maxPacket{};

    // For a retcp:// address.

    /// The file that holds the session, or ":memory:". Unset: one in the user's state folder.
    std::optional<std::string> sessionStore{};
    /// For how many seconds the broker keeps the session without a link; 0 asks for its maximum.
    /// Unset: an hour, or a minute with ":memory:".
    std::optional<std::uint32_t> sessionValidity{};
    /// How often a handler that throws is run on one message. Unset: 5 times.
    std::optional<unsigned> handlerAttempts{};

    /// Large payloads travel as shared memory, if a broker on this machine offers that.
    bool sharedMemory = true;
};

}  // namespace tbus
