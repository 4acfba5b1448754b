// What a client keeps in its file: the session, its drafts, the inbox and the failed messages.
//
// A draft is a published message that is on disk, but not yet in a frame. It is written at once,
// and synced later with the frame that it joins.
#pragma once

#include <set>

#include "../../codec.hpp"
#include "../../options.hpp"
#include "../errors.hpp"
#include "frames.hpp"
#include "store_opening.hpp"

namespace tbus::detail::resilient {

inline double secondsSince1970() {
    return inSeconds(std::chrono::system_clock::now().time_since_epoch());
}

// Calls `visit` with each packet in `data`, and with the content of a BULK in its place.
template <class Decode, class Visit>
void forEachPacket(const Bytes& data, Decode decode, Visit visit) {
    for (std::size_t at = 0, size = 0; at < data.size(); at += size) {
        size = wire::packetSize(&data[at], data.size() - at);
        wire::Packet packet = decode(&data[at], size > 0 ? size : data.size() - at);
        if (auto* bulk = std::get_if<wire::Bulk>(&packet)) {
            for (wire::Packet& inner : bulk->packets) visit(inner);
        } else {
            visit(packet);
        }
    }
}

template <class Visit>
void forEachPublish(const Bytes& data, Visit visit) {
    ErrorReplies replies = ErrorReplies::tolerant();
    const auto decode = [&](auto first, auto size) { return replies.decode(first, size); };
    forEachPacket(data, decode, [&](wire::Packet& packet) {
        if (auto* publish = std::get_if<wire::Publish>(&packet)) visit(*publish);
    });
}

// Bytes that differ between any two dialects that would misread each other's store.
inline Bytes dialectSample() {
    wire::Subscribe subscribe;
    subscribe.packetId = 1;
    subscribe.topicFilter = "a";
    wire::Disconnect disconnect;
    disconnect.reasonString = "a";
    wire::Publish publish;
    publish.request = true;
    publish.topic = "a";
    publish.timeout = 1;
    publish.packetId = 2;
    publish.responseDestination = "b";
    Bytes sample;
    for (const Bytes& part : {wire::encode(subscribe), wire::encode(disconnect),
                              wire::encode(publish), wire::packVarint(0x80)}) {
        sample.insert(sample.end(), part.begin(), part.end());
    }
    return sample;
}

// Changes join the next commit(). After a StoreError, the file has the last commit.
class ClientStore {
public:
    static constexpr std::size_t kFrameBytes = 64 << 10;  // packets are joined up to this size

    ClientStore(const std::string& clientId, const Endpoint& broker, const Options& options)
        : file(options.sessionStore ? *options.sessionStore : defaultStorePath(clientId, broker),
               "the client " + quoted(clientId, false), !options.sessionStore),
          name_(file.fact("name").text()),
          lastFailed_(file.fact("last_failed").number()),
          lastInbox_(file.read("SELECT max(id) FROM inbox")[0][0].number()) {
        if (const Value known = file.fact("dialect"); known.bytes() != dialectSample()) {
            if (!file.isEmpty()) throw file.unusable("it was written in another dialect");
            file.setFact("dialect", dialectSample());
        }
        if (name_.empty()) name_ = toHex(randomBytes(kMinPeerNameBytes));
        for (const Row& row : file.rows("drafts", "ORDER BY id")) keepDraft(row[1].bytes());
        // A session that never got its CONNACK is begun again, which also frees the client id.
        for (const Row& row : file.rows("sessions", "WHERE client IS NOT NULL")) {
            frames.emplace(file, row);
            isConnected_ = true;
            isExtended_ = row[8].text().find("\"extended\": true") != std::string::npos;
        }
    }

    const std::string& name() const { return name_; }  // the session's secret
    bool isConnected() const { return isConnected_; }
    bool isExtended() const { return isExtended_; }
    const std::vector<Bytes>& drafts() const { return drafts_; }
    std::size_t draftBytes() const { return draftBytes_; }
    std::size_t unsentBytes() const { return draftBytes_ + (frames ? frames->backlog() : 0); }

    void commit() {
        if (frames) frames->save();
        file.commit();
    }

    // Replaces any session, and returns the new one's first sequence number.
    std::uint16_t begin() {
        forget();
        const auto first = static_cast<std::uint16_t>(readBigEndian(randomBytes(2)));
        file.setFact("name", name_);
        frames.emplace(file, first);
        return first;
    }

    void markConnected() {
        isConnected_ = true;
        const std::string value = isExtended_ ? "true" : "false";
        file.update("sessions", kSessionRow, "client", "{\"extended\": " + value + "}");
    }

    void markExtended() {
        if (!std::exchange(isExtended_, true) && isConnected_) markConnected();
    }

    // How long ago a broker first said that it lacks the session, in this run or another.
    double secondsMissed() {
        if (file.fact("missed_since").isNull()) {
            file.setFact("missed_since", secondsSince1970());
            commit();
        }
        return secondsSince1970() - file.fact("missed_since").as<double>();
    }

    void markFound() {
        if (!file.fact("missed_since").isNull()) file.setFact("missed_since", {});
    }

    // The session, with whatever it has not sent.
    void forget() {
        frames.reset();
        isConnected_ = isExtended_ = false;
        for (const std::string table : {"sessions", "frames", "filters"}) {
            file.write("DELETE FROM " + table);
        }
        dropDrafts();
    }

    void addDraft(Bytes packet) {
        commit();
        file.commitDraft(packet);
        keepDraft(std::move(packet));
    }

    void dropDrafts() {
        if (drafts_.empty()) return;
        drafts_.clear();
        draftBytes_ = 0;
        file.write("DELETE FROM drafts");
        file.setFact("published", file.drafted());
    }

    // Puts the drafts in frames, and then `last` if it is not empty.
    void spool(const Bytes& last = {}) {
        Bytes payload;
        const auto add = [&](const Bytes& packet) {
            const bool isFull = !payload.empty() && payload.size() + packet.size() > kFrameBytes;
            if (isFull) frames->send(std::exchange(payload, {}));
            payload.insert(payload.end(), packet.begin(), packet.end());
        };
        std::for_each(drafts_.begin(), drafts_.end(), add);
        add(last);
        if (!payload.empty()) frames->send(std::move(payload));
        dropDrafts();
    }

    // Returns its row. Those of successive calls follow each other.
    std::int64_t addToInbox(const std::string& filter, const Bytes& packet) {
        file.put("inbox", {++lastInbox_, filter, packet, 0});
        return lastInbox_;
    }

    // Returns its id. A request loses its destination, so a replay is not answered: the late
    // response could be taken for that of a newer request with the same packet id.
    std::int64_t addFailed(const Value& filter, wire::Publish packet, const std::string& why) {
        packet.responseDestination.reset();
        const double now = secondsSince1970();
        file.put("failed", {++lastFailed_, now, filter, wire::encode(packet), fitted(why), false});
        file.setFact("last_failed", lastFailed_);
        return lastFailed_;
    }

    void removeFailed(std::int64_t id) { file.write("DELETE FROM failed WHERE id = ?", {id}); }

    // Adds the messages in these payloads to the failed ones, and returns how many there are.
    template <class Payloads>
    std::size_t addUnsent(const Payloads& payloads, const std::string& why) {
        const std::int64_t before = lastFailed_;
        for (const Bytes& payload : payloads) {
            forEachPublish(payload, [&](wire::Publish& packet) {
                if (!packet.request && !packet.response) addFailed({}, std::move(packet), why);
            });
        }
        return static_cast<std::size_t>(lastFailed_ - before);
    }

    std::vector<FailedMessage> failed() {
        std::vector<FailedMessage> all;
        for (const Row& row : file.rows("failed", "ORDER BY id")) {
            auto packet = std::get<wire::Publish>(wire::decode(row[3].bytes()));
            all.push_back({row[0].number(), packet.topic.value_or(""), std::move(packet.payload),
                           row[2].isNull() ? std::nullopt : std::optional(row[2].text()),
                           row[4].text(), row[1].as<double>(), packet.request,
                           row[5].number() != 0});
        }
        return all;
    }

    // These failed messages, which must exist, or else all.
    std::set<std::int64_t> chooseFailed(const std::optional<std::vector<std::int64_t>>& ids) {
        std::set<std::int64_t> known;
        for (const Row& row : file.read("SELECT id FROM failed")) known.insert(row[0].number());
        if (!ids) return known;
        for (const std::int64_t id : *ids) {
            if (known.count(id)) continue;
            throw InvalidArgument("no failed message has the id " + std::to_string(id));
        }
        return {ids->begin(), ids->end()};
    }

    StoreFile file;
    std::optional<Frames> frames;

private:
    void keepDraft(Bytes packet) { draftBytes_ += drafts_.emplace_back(std::move(packet)).size(); }

    std::string name_;
    std::int64_t lastFailed_;
    std::int64_t lastInbox_;
    bool isConnected_ = false;
    bool isExtended_ = false;
    std::vector<Bytes> drafts_;
    std::size_t draftBytes_ = 0;
};

}  // namespace tbus::detail::resilient
