// What the client throws, beside the InvalidArgument and MalformedPacket of the codec.
#pragma once

#include <optional>
#include <string>
#include <utility>

#include "codec_errors.hpp"

namespace tbus {

/// A payload that is no value of the type that a Topic or Service expects.
struct InvalidPayload : MalformedPacket { using MalformedPacket::MalformedPacket; };

/// The packet would be larger than TBusClient::maxPacket(), so nothing was sent.
struct PacketTooLarge : InvalidArgument { using InvalidArgument::InvalidArgument; };

/// The broker answered a CONNECT, SUBSCRIBE or UNSUBSCRIBE with a reason other than success.
struct Refused : Error { using Error::Error; };

/// There is no connection, none could be made, or it ended.
struct Disconnected : Error { using Error::Error; };

/// The connection ended because the broker's bytes made no sense.
struct ProtocolError : Disconnected { using Disconnected::Disconnected; };

/// No TLS connection came about: a certificate was not trusted, or the broker speaks no TLS.
struct TlsError : Disconnected { using Disconnected::Disconnected; };

/// The broker no longer has the session. The next connectToBroker() begins a new one.
struct SessionLost : Disconnected { using Disconnected::Disconnected; };

/// The file of a session is in use, damaged or someone else's, or cannot be written.
struct StoreError : Error { using Error::Error; };

/// The broker, or whoever should serve a request, did not answer in time.
struct TimedOut : Error { using Error::Error; };

/// The request was canceled.
struct RequestCanceled : Error { using Error::Error; };

/// The broker dropped the request from its full store.
struct RequestEvicted : Error { using Error::Error; };

/// No response will come. Only a client with Options::errorReplies is told.
class RequestFailed : public Error {
public:
    explicit RequestFailed(const std::string& what, std::optional<unsigned> state = std::nullopt,
                           std::string words = "")
        : Error(what, state), reasonString_(std::move(words)) {}

    /// The responder's or the broker's own words, if there were any.
    const std::string& reasonString() const noexcept { return reasonString_; }

private:
    std::string reasonString_;
};

/// The responder's handler failed. A handler throws it to give the requester its own words.
struct HandlerFailed : RequestFailed { using RequestFailed::RequestFailed; };

/// Everyone who had the request has disconnected.
struct ResponderGone : RequestFailed { using RequestFailed::RequestFailed; };

/// No subscriber can take the request, and it is not stored.
struct NoResponder : RequestFailed { using RequestFailed::RequestFailed; };

}  // namespace tbus
