// Error replies: opting in, reporting a failed handler, and reading the broker's reports. No I/O.
#pragma once

#if __has_include(<cxxabi.h>)
#include <cxxabi.h>
#endif

#include <cstdlib>
#include <typeinfo>

#include "../codec.hpp"
#include "../detail/requests.hpp"
#include "../extended_codec.hpp"
#include "constants.hpp"

namespace tbus::detail {

// As much of its start as is UTF-8, and fits in a reason.
inline std::string fitted(std::string text) {
    constexpr std::size_t kMostBytes = 1000;
    if (text.size() > kMostBytes) text.resize(kMostBytes);
    while (!isUtf8(text)) text.pop_back();
    return text;
}

// What a requester is told about the exception that its request's handler threw.
struct ErrorReply {
    std::string text;
    bool deliberate = false;

    // An exception's text may hold secrets, so it goes out only if it was meant to.
    static ErrorReply current() {
        try {
            throw;
        } catch (const HandlerFailed& error) {
            // A HandlerFailed with a code came from a request that the handler made. The handler
            // did not choose its text.
            if (!error.reason()) return {fitted(error.what()), true};
        } catch (...) {
        }
        return {fitted(currentTypeName()), false};
    }

private:
    static std::string currentTypeName() {
#if __has_include(<cxxabi.h>)
        if (const std::type_info* type = abi::__cxa_current_exception_type()) {
            char* readable = abi::__cxa_demangle(type->name(), nullptr, nullptr, nullptr);
            const std::string name = readable ? readable : type->name();
            std::free(readable);
            return name;
        }
#endif
        return "exception";
    }
};

class ErrorReplies {
public:
    // For a session: it decodes error replies even if only an earlier run has opted in.
    static ErrorReplies tolerant() {
        ErrorReplies replies;
        replies.mayBeOn_ = true;
        return replies;
    }

    bool isConfirmed() const { return confirmed_; }  // by the broker, on this connection
    void forgetConnection() { *this = ErrorReplies(); }
    void optIn(std::uint16_t subscribeId) { awaitedId_ = subscribeId; }

    // Whether this message confirms error replies. The broker sends it before the SUBACK.
    bool takeConfirmation(const wire::Publish& packet) {
        if (!awaitedId_ || packet.request || !packet.payload.empty()) return false;
        return packet.topic == kErrorsTopic && (confirmed_ = true);
    }

    // Whether the broker has taken the opt-in for an ordinary subscription.
    bool takeSuback(const wire::Suback& suback) {
        if (awaitedId_ != suback.packetId) return false;
        awaitedId_.reset();
        return !confirmed_ && suback.reason == wire::SubackReason::Success;
    }

    // Returns packets without extension fields. Their reason strings are kept here until the next
    // call.
    wire::Packet decode(const unsigned char* data, std::size_t size) {
        if (!confirmed_ && !awaitedId_ && !mayBeOn_) return wire::decode(data, size);
        reasons_.clear();
        const bool isBulk = wire::packetType(data, size) == wire::Bulk::kType;
        return isBulk ? decodeBulk(data, size) : decodeOne(data, size);
    }

    // Empty for a state that is no failure.
    Failure failureOf(const wire::Reqack& packet, const std::string& topic) const {
        const unsigned state = packet.requestState;
        if (!confirmed_) return nullptr;
        if (state == State::HandlerFailed) {
            return failed<HandlerFailed>(packet, "the handler of '" + topic + "' failed");
        }
        if (state == State::ResponderGone) {
            return failed<ResponderGone>(packet, "the responder to '" + topic + "' has gone");
        }
        if (state != State::NoResponder) return nullptr;
        return failed<NoResponder>(packet, "nobody takes requests to '" + topic + "'");
    }

    static Bytes report(const std::string& destination, std::uint16_t id, const ErrorReply& error) {
        wire::extended::Reqack packet;
        packet.packetId = id;
        packet.responseDestination = destination;
        packet.requestState = State::HandlerFailed;
        if (!error.text.empty()) packet.reasonString = error.text;
        return wire::extended::encode(packet);
    }

private:
    using State = wire::extended::RequestState;

    template <class Exception>
    Failure failed(const wire::Reqack& packet, const std::string& what) const {
        const auto entry = reasons_.find(packet.packetId);
        const std::string reason = entry == reasons_.end() ? "" : entry->second;
        return [what, reason, state = packet.requestState] {
            throw Exception(reason.empty() ? what : what + ": " + reason, state, reason);
        };
    }

    wire::Packet decodeOne(const unsigned char* data, std::size_t size) {
        if (wire::packetType(data, size) != wire::Reqack::kType) return wire::decode(data, size);
        auto full = std::get<wire::extended::Reqack>(wire::extended::decode(data, size));
        if (full.reasonString) reasons_.emplace(full.packetId, std::move(*full.reasonString));
        wire::Reqack packet;
        packet.packetId = full.packetId;
        packet.requestState = full.requestState;
        packet.responseDestination = std::move(full.responseDestination);
        packet.topic = std::move(full.topic);
        return packet;
    }

    wire::Packet decodeBulk(const unsigned char* data, std::size_t size) {
        wire::Bulk bulk;
        wire::splitBulk(data, size, [&](const unsigned char* inner, std::size_t length) {
            bulk.packets.push_back(decodeOne(inner, length));
        });
        return bulk;
    }

    bool confirmed_ = false;
    bool mayBeOn_ = false;
    std::optional<std::uint16_t> awaitedId_;
    std::map<std::uint16_t, std::string> reasons_;
};

}  // namespace tbus::detail
