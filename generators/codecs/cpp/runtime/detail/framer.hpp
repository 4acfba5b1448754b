// Cuts a stream of bytes into packets. The codec's Framer is this class for its own packets.
#pragma once

#include <cstdint>
#include <optional>

#include "../bytes.hpp"
#include "../codec_errors.hpp"

namespace protocol_name::detail {

// `SizeOf` gives the size that the first packet will have, or 0 while that is not known.
template <class Packet, std::uint64_t (*SizeOf)(const unsigned char*, std::size_t),
          Packet (*Decode)(const unsigned char*, std::size_t)>
class BasicFramer {
public:
    explicit BasicFramer(std::size_t maxPacket = std::size_t{16} << 20) : maxPacket_(maxPacket) {}

    /// How many bytes have been fed and not yet taken.
    std::size_t pending() const { return buffer_.size() - start_; }

    void feed(const unsigned char* data, std::size_t size) {
        // Dropping the taken bytes only when they are the larger part keeps the time linear.
        if (start_ >= pending()) {
            buffer_.erase(buffer_.begin(), buffer_.begin() + static_cast<std::ptrdiff_t>(start_));
            start_ = 0;
        }
        buffer_.insert(buffer_.end(), data, data + size);
    }

    void feed(const Bytes& data) { feed(data.data(), data.size()); }

    /// The next packet, or nothing until all of it has arrived. Throws MalformedPacket.
    std::optional<Packet> next() {
        const unsigned char* first = buffer_.data() + start_;
        const std::size_t size = take();
        if (size == 0) return std::nullopt;
        return Decode(first, size);
    }

    /// Like next(), but gives the packet's bytes.
    std::optional<Bytes> nextFrame() {
        const unsigned char* first = buffer_.data() + start_;
        const std::size_t size = take();
        if (size == 0) return std::nullopt;
        return Bytes(first, first + size);
    }

private:
    // A stream that is this far into a packet may still be within its header.
    static constexpr std::size_t kLongestHeader = 64;

    std::size_t take() {
        const std::uint64_t size = SizeOf(buffer_.data() + start_, pending());
        const bool isEndless = size == 0 && pending() > maxPacket_ && pending() > kLongestHeader;
        if (size > maxPacket_ || isEndless) {
            const std::string why = "over the limit of " + std::to_string(maxPacket_) + " bytes";
            throw MalformedPacket(Fault::TooLarge, why, "the packet", 0);
        }
        if (size > pending()) return 0;
        start_ += static_cast<std::size_t>(size);
        return static_cast<std::size_t>(size);
    }

    std::size_t maxPacket_;
    Bytes buffer_;
    std::size_t start_ = 0;
};

}  // namespace protocol_name::detail
