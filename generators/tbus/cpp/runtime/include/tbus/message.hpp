// What a handler is given.
#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <string>
#include <utility>

#include "additions.hpp"
#include "bytes.hpp"

namespace tbus {

namespace detail {
class Session;
}

class ReceivedMessage {
public:
    ReceivedMessage(Bytes payload, std::string topic)
        : payload_(std::move(payload)), topic_(std::move(topic)) {}

    const Bytes& getPayload() const { return payload_; }
    const std::string& getTopic() const { return topic_; }
    const Properties& getProperties() const { return properties_; }
    bool isPriority() const { return priority_; }
    bool isRequest() const { return request_; }

    /// Becomes true, while the handler runs, once no response is wanted any more.
    bool isCanceled() const { return canceled_ && *canceled_; }

    /// Sets the response, which may be empty. It is sent when the handler returns. A handler that
    /// does not call this sends no response.
    void setResponse(Bytes data) {
        response_ = std::move(data);
        hasResponse_ = true;
    }
    const Bytes& getResponse() const { return response_; }

private:
    friend class detail::Session;

    Bytes payload_;
    std::string topic_;
    Bytes response_;
    Properties properties_;
    bool hasResponse_ = false;
    bool priority_ = false;
    bool request_ = false;
    std::shared_ptr<std::atomic<bool>> canceled_;
};

/// The message lives until the handler returns.
using Handler = std::function<void(ReceivedMessage*)>;

}  // namespace tbus
