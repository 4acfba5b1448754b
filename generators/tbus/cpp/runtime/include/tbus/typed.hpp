// Topics and services that carry values in place of bytes.
#pragma once

#include "client.hpp"
#include "detail/json.hpp"

namespace tbus {

/// JSON, for numbers, bool, std::string, and lists, maps and optionals of these. `decode` throws
/// InvalidPayload for a value of another type. Specialize this for a type of yours, or give Topic
/// and Service a template of the same shape.
template <class Value, class = void>
struct Serializer {
    static Bytes encode(const Value& value) {
        detail::json::Encoder out;
        out.write(value);
        return out.take();
    }
    static Value decode(const Bytes& payload) {
        return detail::json::Decoder(payload).whole<Value>();
    }
};

template <>
struct Serializer<Bytes> {
    static Bytes encode(const Bytes& value) { return value; }
    static Bytes decode(const Bytes& payload) { return payload; }
};

/// For peers that use encodeString(): a string as that writes it, and an integer as the string of
/// its decimal digits. Any other type is left to its Serializer.
template <class Value, class = void>
struct LengthPrefixed : Serializer<Value> {};

template <>
struct LengthPrefixed<std::string> {
    static Bytes encode(const std::string& value) { return encodeString(value); }
    static std::string decode(const Bytes& payload) try {
        auto [text, size] = wire::unpackString(payload);
        if (size < payload.size()) throw InvalidPayload("bytes left over in the payload");
        return std::move(text);
    } catch (const MalformedPacket& error) {
        throw InvalidPayload(error.what());
    }
};

template <class Integer>
struct LengthPrefixed<Integer, std::enable_if_t<detail::json::kIsInteger<Integer>>> {
    static Bytes encode(Integer value) { return encodeString(std::to_string(value)); }
    static Integer decode(const Bytes& payload) {
        const std::string text = LengthPrefixed<std::string>::decode(payload);
        if (const auto value = detail::json::toInteger<Integer>(text)) return *value;
        throw InvalidPayload("no number of the expected range in the payload");
    }
};

/// Refers to the client, which must outlive its use. Destroying it ends no subscription.
template <class Value, template <class...> class Format = Serializer>
class Topic {
public:
    Topic(TBusClient& client, std::string name) : client_(&client), name_(std::move(name)) {}

    void publish(const Value& value, bool priority = false, std::uint32_t timeout = 0) const {
        client_->publishMessage(name_, Format<Value>::encode(value), priority, timeout);
    }

    /// The callback answers no request, and does not keep a request from reaching a service. A
    /// payload that cannot be decoded goes to Options::onError, and so does an operator's notice
    /// that it has no result.
    void subscribe(std::function<void(Value)> handler) const {
        const bool isComputed = detail::isOperatorFilter(name_);
        auto decoding = [handler = std::move(handler), isComputed](ReceivedMessage* message) {
            const Bytes& payload = message->getPayload();
            const std::string_view text(reinterpret_cast<const char*>(payload.data()),
                                        payload.size());
            if (isComputed && detail::startsWith(text, detail::kNoResultPrefix)) {
                throw InvalidPayload(std::string(text));
            }
            handler(Format<Value>::decode(payload));
        };
        client_->listen(name_, std::move(decoding));
    }

    void unsubscribe() const { client_->unsubscribe(name_); }

private:
    TBusClient* client_;
    std::string name_;
};

/// Refers to the client, which must outlive its use. Destroying it ends no subscription.
template <class Request, class Response, template <class...> class Format = Serializer>
class Service {
public:
    Service(TBusClient& client, std::string name) : client_(&client), name_(std::move(name)) {}

    Response call(const Request& request, bool priority = false, std::uint32_t timeout = 0,
                  Store store = Store::Yes) const {
        return Format<Response>::decode(
            client_->request(name_, Format<Request>::encode(request), priority, timeout, store));
    }

    ResponseFuture<Response> callAsync(const Request& request, bool priority = false,
                                       std::uint32_t timeout = 0, Store store = Store::Yes) const {
        return client_->requestAs<Response>(
            name_, Format<Request>::encode(request), priority, timeout, store,
            [](const Bytes& payload) { return Format<Response>::decode(payload); });
    }

    /// A request that cannot be decoded is a failure of the handler.
    void serve(std::function<Response(Request)> handler) const {
        client_->subscribe(name_, [handler = std::move(handler)](ReceivedMessage* message) {
            message->setResponse(
                Format<Response>::encode(handler(Format<Request>::decode(message->getPayload()))));
        });
    }

    void unsubscribe() const { client_->unsubscribe(name_); }

private:
    TBusClient* client_;
    std::string name_;
};

}  // namespace tbus
