// A Session whose packets travel in ReTCP's frames, so that nothing is lost with a socket.
//
// Each socket of the Connection is one link, and its Outbox carries only frames. The handshake
// lasts from a link's CONN until the TBus connection is known to be open. Packets to send are put
// in the store, and each pass of the event loop commits the store before it queues any frame.
#pragma once

#include "../../detail/session.hpp"
#include "client_store.hpp"

namespace tbus::detail::resilient {

class LinkedSession : public Session {
protected:
    LinkedSession(std::string clientId, const std::vector<Endpoint>& endpoints, Options options)
        : Session(std::move(clientId), endpoints, std::move(options)) {}

    virtual void onLeaving() = 0;  // from now on, what arrives is only stored

    bool isOnDisk() const { return options_.sessionStore != kInMemory; }

    // Sending and receiving, below.
    bool isReachable() const override { return isUsable(); }
    bool isCongested() const override;
    void checkLimits(const std::string& topic, std::size_t size) override;
    void waitForRoom(Lock& lock) override;
    void send(Bytes packet) override;
    void sendPublish(Bytes packet, Publication kind, std::uint16_t id) override;
    void sendPing() override;
    void receiveBytes(const unsigned char* data, std::size_t count) override;
    void onLinkFault(const Error& error);
    Time onTime(Time now) override;
    void consume();
    void receivePacket(wire::Packet& packet);
    void onRefused(const Bytes& packets, const std::string& why, std::optional<unsigned> code);
    void transmit(Time now);

    // Handshakes and endings, in link_life.hpp.
    void onConnecting() override;
    std::uint32_t validity() const;
    void sendGreeting() override;
    void onAnswer(const retcp::Conn& answer);
    void applyLimits(const retcp::Conn& answer);
    void onReset(unsigned code, const std::optional<std::string>& words);
    void onTokenNeeded(const std::string& why);
    bool mayBeElsewhere();
    void onOnline(bool again) override;
    void onLost(const Failure& why) override;
    void onSocketClosed() override;
    void failOn(const std::exception& error, Ending ending) override;
    void redial(const Failure& why);
    void leave(const Failure& why, bool keepsSession);
    void finishLeaving(Time now);
    void onEndedByBroker(const Failure& why);
    void onSessionOver();
    void onSessionLost(unsigned code, const std::string& why);
    void abort(const Failure& why);

    std::unique_ptr<ClientStore> store_;  // never null unless offline

    // What ends with a link.
    std::optional<retcp::Framer> framer_;
    bool isAttached_ = false;
    bool awaitsExtendedAnswer_ = false;

    // What lasts from connect() until the client is offline.
    struct Run {
        std::optional<retcp::Conn> limits;  // the answer that last stated them
        bool isPlainNext = false;
        Time tokenWantedSince = kNever;
        std::optional<std::size_t> home;  // the address that last had the session
        std::set<std::size_t> deniers;    // those that have not had it since
        bool hasPublished = false;
        bool keepsSession = false;
        bool isEndedByBroker = false;
        Time leavingSince;
    } run_;
};

// RETCP-18
inline void LinkedSession::checkLimits(const std::string& topic, std::size_t size) {
    checkSize(size);
    if (!run_.limits) return;
    const auto check = [](std::size_t count, std::uint32_t limit, const char* unit) {
        if (count <= limit) return;
        const std::string most = std::to_string(limit) + unit;
        throw InvalidArgument("a topic is over the broker's limit of " + most);
    };
    check(topic.size(), *run_.limits->maxTopicLength, " bytes");
    check(split(topic, kLevelSeparator).size(), *run_.limits->maxTopicDepth, " levels");
    if (startsWith(topic, kWatchPrefix) || startsWith(topic, kListenPrefix) ||
        startsWith(topic, kLabelPrefix) || topic == kLabelsFilter || topic == kRefusedTopic) {
        throw InvalidArgument("the topic '" + topic.substr(0, 80) + "' is reserved for the broker");
    }
}

// A broker sends no more while a megabyte is unacknowledged. So this only stops one that does, and
// acknowledgements are read however full the inbox is.
inline bool LinkedSession::isCongested() const {
    const std::size_t largest = run_.limits ? *run_.limits->maxPacket : kDefaultMaxPacket;
    return isAttached_ && !store_->frames->hasRoom(largest);
}

// There is no deadline, because the session outlasts any outage.
inline void LinkedSession::waitForRoom(Lock& lock) {
    if (!wasOnline_) waitUntilOnline(lock);
    const auto hasRoom = [&] { return store_->unsentBytes() <= options_.maxUnsentBytes; };
    changed_.wait(lock, [&] { return !isUsable() || hasRoom(); });
    checkUsable();
}

inline void LinkedSession::send(Bytes packet) {
    if (!isUsable()) return;
    store_->spool(packet);
    waker_.wake();
}

inline void LinkedSession::sendPublish(Bytes packet, Publication kind, std::uint16_t) {
    if (kind != Publication::Message) return send(std::move(packet));
    store_->addDraft(std::move(packet));
    run_.hasPublished = true;
    const bool isFirst = store_->drafts().size() == 1;
    if (isFirst || store_->draftBytes() >= ClientStore::kFrameBytes) waker_.wake();
}

inline void LinkedSession::sendPing() {
    if (isUsable() && store_->frames->backlog() == 0) return send(wire::encode(wire::Pingreq()));
    store_->frames->repeatAck();  // a ping would wait behind the backlog
    if (!store_->isExtended()) unansweredPing_ = kNever;  // such a broker is silent while slow
    waker_.wake();
}

inline void LinkedSession::receiveBytes(const unsigned char* data, std::size_t count) try {
    if (count == 0 || isClosing()) return;
    const Time now = Clock::now();
    unansweredPing_ = kNever;
    awaitsExtendedAnswer_ = false;
    framer_->feed(data, count);
    // Closing the link removes the framer.
    for (std::optional<retcp::Packet> frame; framer_ && (frame = framer_->next());) {
        if (isAttached_) {
            store_->frames->receive(*frame, now);
            consume();
        } else if (const auto* answer = std::get_if<retcp::Conn>(&*frame); answer && answer->ack) {
            onAnswer(*answer);
        } else {
            throw LinkFault("it did not answer the CONN");
        }
    }
    if (isAttached_) store_->frames->noteBytes(now, framer_->pending() > 0);
} catch (const MalformedPacket& error) {
    onLinkFault(error);
} catch (const LinkFault& error) {
    onLinkFault(error);
}

inline void LinkedSession::onLinkFault(const Error& error) {
    const std::string text = broker() + " does not keep to ReTCP (" + error.what() + ")";
    fail(failure<ProtocolError>(text + "; is that its ReTCP port?"), wasOnline_);
}

inline Time LinkedSession::onTime(Time now) {
    const Time next = Session::onTime(now);
    consume();
    if (isAttached_) transmit(now);
    if (whyEnding_ && !isOffline() && !isClosing()) finishLeaving(now);
    if (isOffline()) return next;
    store_->commit();
    return isAttached_ ? std::min(next, store_->frames->deadline()) : next;
}

// Unpacks the payloads that have arrived, while the inbox has room. A session cannot begin or end
// without reading on.
inline void LinkedSession::consume() {
    const auto decode = [this](auto data, auto size) { return errorReplies_.decode(data, size); };
    while (isAttached_ && store_->frames->hasInput()) {
        if (store_->isConnected() && !store_->frames->isClosing() && Session::isCongested()) return;
        try {
            forEachPacket(store_->frames->take(), decode, [this](wire::Packet& packet) {
                if (isAttached_) receivePacket(packet);
            });
        } catch (const MalformedPacket& error) {
            onEndedByBroker(failure<ProtocolError>(
                broker() + " sent a packet that makes no sense (" + error.what() + ")"));
        }
    }
    if (!isAttached_) return;
    if (store_->frames->isOver()) return onSessionOver();
    if (store_->frames->isPeerClosing()) {
        onEndedByBroker(failure<Disconnected>(broker() + " ended the session"));
    }
}

inline void LinkedSession::receivePacket(wire::Packet& packet) {
    if (!store_->isConnected()) return receive(packet);
    if (const auto* last = std::get_if<wire::Disconnect>(&packet)) {
        return onEndedByBroker(failureFor(*last));
    }
    const auto* publish = std::get_if<wire::Publish>(&packet);
    if (!publish || publish->topic != kRefusedTopic || !store_->isExtended()) {
        return onPacket(packet);
    }
    if (publish->payload.empty()) throw MalformedPacket("a refusal without a code");
    Bytes rest(publish->payload.begin() + 1, publish->payload.end());
    const auto [why, size] = wire::unpackString(rest);
    rest.erase(rest.begin(), rest.begin() + static_cast<std::ptrdiff_t>(size));
    onRefused(rest, fitted(why), publish->payload.front());
}

// RETCP-19: a request fails in its caller. A message is kept, and the next flush throws.
inline void LinkedSession::onRefused(const Bytes& packets, const std::string& why,
                                     std::optional<unsigned> code) {
    forEachPublish(packets, [&](wire::Publish& packet) {
        const std::string topic = "'" + packet.topic.value_or("").substr(0, 200) + "'";
        if (packet.response) return print("the broker refused a response: " + why);
        if (packet.request) {
            const std::string text = "the broker refused the request to " + topic + ": " + why;
            return requests_.end(*packet.packetId, {{}, failure<Refused>(text, code)});
        }
        const std::string id = std::to_string(store_->addFailed({}, std::move(packet), why));
        const std::string text =
            "a message to " + topic + " is refused, and kept as failed, id " + id + ": " + why;
        print(text);
        if (run_.hasPublished && !run_.isEndedByBroker) {
            unreportedLoss_ = {failure<Refused>(text, code), true};
        }
    });
}

inline void LinkedSession::transmit(Time now) {
    Frames& frames = *store_->frames;
    // What is published while a frame is under way shares the next frame, and its sync.
    if (frames.backlog() == 0 || store_->draftBytes() >= ClientStore::kFrameBytes) store_->spool();
    // The answer to a flush may be stuck behind a full inbox; the ack numbers never are.
    if (frames.hasInput() && frames.backlog() == 0) {
        for (auto each = pendingAcks_.begin(); each != pendingAcks_.end();) {
            each->second->arrived = each->second->confirms.has_value();
            each = each->second->arrived ? pendingAcks_.erase(each) : std::next(each);
        }
    }
    for (const retcp::Packet& frame : frames.output(now, hasUnsent())) {
        outbox_.add(retcp::encode(frame));
    }
    changed_.notify_all();
    if (frames.isOver()) onSessionOver();
}

}  // namespace tbus::detail::resilient
