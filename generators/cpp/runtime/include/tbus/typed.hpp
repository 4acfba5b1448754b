// Topics and services that carry values in place of bytes.
#pragma once

#include <charconv>
#include <type_traits>

#include "client.hpp"

namespace tbus {

/// Specialize this for a type of yours, or give Topic and Service a template of the same shape.
template <class Value, class = void>
struct Serializer;

template <>
struct Serializer<Bytes> {
    static Bytes encode(const Bytes& value) { return value; }
    static Bytes decode(const Bytes& payload) { return payload; }
};

template <>
struct Serializer<std::string> {
    static Bytes encode(const std::string& value) { return encodeString(value); }
    static std::string decode(const Bytes& payload) {
        detail::Reader in(payload);
        std::string text = in.text("the payload");
        in.finish("the payload");
        return text;
    }
};

/// A string of decimal digits, as the protocol's own numeric payload is.
template <class Integer>
struct Serializer<Integer,
                  std::enable_if_t<std::is_integral_v<Integer> && !std::is_same_v<Integer, bool>>> {
    static Bytes encode(Integer value) { return encodeString(std::to_string(value)); }
    static Integer decode(const Bytes& payload) {
        const std::string text = Serializer<std::string>::decode(payload);
        const char* end = text.data() + text.size();
        Integer value{};
        const auto result = std::from_chars(text.data(), end, value);
        if (result.ec != std::errc() || result.ptr != end) {
            detail::malformed("no number of the expected range", "the payload");
        }
        return value;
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

    /// A payload that cannot be decoded goes to Options::onError.
    void subscribe(std::function<void(Value)> handler) const {
        client_->subscribe(name_, [handler = std::move(handler)](ReceivedMessage* message) {
            handler(Format<Value>::decode(message->getPayload()));
        });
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

    /// A request that cannot be decoded goes to Options::onError, and gets no response.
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
