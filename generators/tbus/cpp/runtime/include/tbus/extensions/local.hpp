// Large payloads as sealed memory files, whose descriptors cross a second socket, the channel. A
// descriptor goes just before its envelope, and is taken only when that is read, so nothing waits.
#pragma once

#include <sys/mman.h>

#include <random>

#include "../codec.hpp"
#include "../detail/stream.hpp"

namespace tbus::detail {

#ifdef __linux__

class SharedMemory {
public:
    // LOCAL-1, LOCAL-2. Gives the packet with the ticket, or nothing if no channel could be opened.
    std::optional<Bytes> open(std::string_view offer, const Stream& stream, const Endpoint& dialed) {
        uid_t user = 0;
        const std::size_t colon = offer.find(':');
        if (colon == offer.npos || !stream.peer().isLoopback()) return std::nullopt;
        std::from_chars(offer.data(), offer.data() + colon, user);
        std::string name = percentDecoded(offer.substr(colon + 1));
        if (startsWith(name, "@")) name.front() = '\0';
        // A container has other numbers, and other paths.
        if (dialed.isUnix) user = userOf(stream.number());
        const std::string beside = dialed.host + std::string(kChannelSuffix);
        if (!(dialed.isUnix && connect(beside, user)) && !connect(name, user)) return std::nullopt;
        return wire::encode(onTheTopic(ticket_, false));
    }

    bool isSettled() const { return !channel_.isOpen() || isSettled_; }
    bool isOn() const { return isOn_; }
    // The socket to wait for, in place of the stream, or -1.
    int full() const { return file_.isOpen() ? channel_.number() : -1; }

    // Like Stream::writeSome, for a whole PUBLISH: the answer is 0 until all of it has gone. There
    // is no answer if it must be written as usual.
    std::optional<std::size_t> write(Stream& stream, const unsigned char* data, std::size_t size) {
        if (envelope_.empty() && !file_.isOpen() && !prepare(data, size)) return std::nullopt;
        if (file_.isOpen()) {
            const int failure = sendFile();
            if (failure == EAGAIN || failure == EINTR) return 0;
            file_ = {};
            if (failure) {  // such as too many descriptors in flight
                envelope_.clear();
                return std::nullopt;
            }
        }
        const std::size_t count = stream.writeSome(envelope_.data(), envelope_.size());
        envelope_.erase(envelope_.begin(), envelope_.begin() + static_cast<std::ptrdiff_t>(count));
        return envelope_.empty() ? size : 0;
    }

    // Replaces an envelope by what it stands for. Gives false for the answer to the ticket.
    bool unwrap(wire::Publish& packet) {
        if (!channel_.isOpen() || packet.request || packet.topic != kLocalTopic) return true;
        const Bytes content = std::move(packet.payload);
        if (!std::exchange(isSettled_, true)) {
            isOn_ = content == ticket_;
            return false;
        }
        if (content.size() < kEnvelopeBytes) throw MalformedPacket("an envelope is cut short");
        auto inner = wire::decode(content.data() + kEnvelopeBytes, content.size() - kEnvelopeBytes);
        if (!std::holds_alternative<wire::Publish>(inner)) throw MalformedPacket("a bad envelope");
        packet = std::get<wire::Publish>(std::move(inner));
        spare_ = {};  // the kernel drops a descriptor that finds no room to arrive
        packet.payload = read(take(numberAt(content.data())), numberAt(content.data() + 4));
        spare_ = newFile();
        return true;
    }

private:
    // A datagram is padded in proportion to its file, so this buffer stands for 16 MiB.
    static constexpr int kSendBuffer = 32 << 10;
    static constexpr std::size_t kBytesAPaddingByte = 512, kLongestDatagram = kSendBuffer * 3 / 4;

    // The arguments of sendmsg() and recvmsg(), with room for exactly one descriptor.
    struct Datagram {
        explicit Datagram(Bytes& data) : piece{data.data(), data.size()} {
            header.msg_iov = &piece;
            header.msg_iovlen = 1;
            header.msg_control = control;
            header.msg_controllen = CMSG_LEN(sizeof(int));
        }
        iovec piece;
        msghdr header{};
        alignas(cmsghdr) unsigned char control[CMSG_SPACE(sizeof(int))]{};
    };

    static std::uint32_t numberAt(const unsigned char* data) {
        std::uint32_t number;
        std::memcpy(&number, data, sizeof number);
        return ntohl(number);
    }

    static void append(Bytes& data, std::size_t number) {
        for (const int shift : {24, 16, 8, 0}) {
            data.push_back(static_cast<unsigned char>(number >> shift));
        }
    }

    static wire::Publish onTheTopic(Bytes payload, bool priority) {
        wire::Publish packet;
        packet.topic = kLocalTopic;
        packet.priority = priority;
        packet.payload = std::move(payload);
        return packet;
    }

    static uid_t userOf(int socket) {
        ucred peer{0, static_cast<uid_t>(-1), 0};
        socklen_t size = sizeof peer;
        ::getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size);
        return peer.uid;
    }

    // It is not open if `make` fails.
    template <class Make>
    static Descriptor made(Make make) {
        const Forks::Guard guard = Forks::guard();
        const int number = make();
        return number < 0 ? Descriptor() : Descriptor(number, guard);
    }

    static Descriptor newFile() {
        return made([] { return ::memfd_create("tbus", MFD_CLOEXEC | MFD_ALLOW_SEALING); });
    }

    bool connect(const std::string& name, uid_t user) {
        const std::size_t stem = name.size() - std::min(name.size(), kChannelSuffix.size());
        if (name.substr(stem) != kChannelSuffix || name.size() >= sizeof(sockaddr_un::sun_path)) {
            return false;
        }
        const Address address = Address::ofUnixSocket(name);
        const auto* target = reinterpret_cast<const sockaddr*>(&address.storage);
        Descriptor socket = made([] { return ::socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0); });
        const int number = socket.number(), half = kSendBuffer / 2;  // Linux doubles it
        std::random_device random;
        for (ticket_.clear(); ticket_.size() < kTicketBytes;) append(ticket_, random());
        spare_ = newFile();
        const bool isOpen = spare_.isOpen() && ::connect(number, target, address.size) == 0 &&
                            userOf(number) == user &&
                            ::setsockopt(number, SOL_SOCKET, SO_SNDBUF, &half, sizeof half) == 0 &&
                            ::send(number, ticket_.data(), ticket_.size(), MSG_NOSIGNAL) > 0;
        if (isOpen) channel_ = std::move(socket);
        return isOpen;
    }

    // Makes the file, its datagram and its envelope, unless the payload is small or that fails.
    bool prepare(const unsigned char* data, std::size_t size) {
        auto packet = std::get<wire::Publish>(wire::decode(data, size));
        const Bytes payload = std::exchange(packet.payload, {});
        if (payload.size() < kSmallestSharedBytes) return false;
        Descriptor file = newFile();
        const ssize_t written = ::write(file.number(), payload.data(), payload.size());
        if (written != static_cast<ssize_t>(payload.size()) ||
            ::fcntl(file.number(), F_ADD_SEALS, F_SEAL_WRITE | F_SEAL_SHRINK | F_SEAL_GROW) < 0) {
            return false;
        }
        file_ = std::move(file);
        Bytes content;
        append(content, ++number_);
        datagram_ = content;
        datagram_.resize(std::min(payload.size() / kBytesAPaddingByte, kLongestDatagram));
        append(content, payload.size());
        const Bytes bare = wire::encode(packet);
        content.insert(content.end(), bare.begin(), bare.end());
        envelope_ = wire::encode(onTheTopic(std::move(content), packet.priority));
        return true;
    }

    // Gives errno, or 0.
    int sendFile() {
        Datagram datagram(datagram_);
        cmsghdr* rights = CMSG_FIRSTHDR(&datagram.header);
        rights->cmsg_len = CMSG_LEN(sizeof(int));
        rights->cmsg_level = SOL_SOCKET;
        rights->cmsg_type = SCM_RIGHTS;
        const int file = file_.number();
        std::memcpy(CMSG_DATA(rights), &file, sizeof file);
        return ::sendmsg(channel_.number(), &datagram.header, MSG_NOSIGNAL) < 0 ? errno : 0;
    }

    Descriptor take(std::uint32_t number) {
        for (std::uint32_t skipped = 0; skipped <= kMostSkippedDescriptors; ++skipped) {
            Bytes start(sizeof number);
            Descriptor file = made([&] {
                Datagram datagram(start);
                int found = -1;
                // This also passes over ECONNRESET, which comes ahead of a dead broker's datagrams.
                if (::recvmsg(channel_.number(), &datagram.header, MSG_CMSG_CLOEXEC) > 0) {
                    const cmsghdr* rights = CMSG_FIRSTHDR(&datagram.header);
                    if (rights) std::memcpy(&found, CMSG_DATA(rights), sizeof found);
                }
                return found;
            });
            if (file.isOpen() && numberAt(start.data()) == number) return file;
        }
        throw MalformedPacket("an envelope has no descriptor");
    }

    static Bytes read(const Descriptor& file, std::uint32_t size) {
        // Its position is shared, but nobody relies on it.
        if (::lseek(file.number(), 0, SEEK_END) == static_cast<off_t>(size)) {
            Bytes payload(size);
            if (::pread(file.number(), payload.data(), size, 0) == static_cast<ssize_t>(size)) {
                return payload;
            }
        }
        throw MalformedPacket("an envelope's file does not have the size that it states");
    }

    Descriptor channel_, spare_;
    Bytes ticket_;
    bool isSettled_ = false;
    bool isOn_ = false;

    // The PUBLISH that is being written.
    std::uint32_t number_ = 0;
    Descriptor file_;  // until the channel has taken it
    Bytes datagram_, envelope_;
};

#else

struct SharedMemory {
    std::optional<Bytes> open(std::string_view, const Stream&, const Endpoint&) { return {}; }
    bool isSettled() const { return true; }
    bool isOn() const { return false; }
    int full() const { return -1; }
    std::optional<std::size_t> write(Stream&, const unsigned char*, std::size_t) { return {}; }
    bool unwrap(wire::Publish&) { return true; }
};

#endif

}  // namespace tbus::detail
