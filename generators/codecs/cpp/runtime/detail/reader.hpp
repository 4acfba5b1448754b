// Reads values from bytes. Every size is checked against the bytes at hand before it is used.
#pragma once

#include <algorithm>
#include <utility>

#include "../bytes.hpp"
#include "numbers.hpp"
#include "text.hpp"

namespace protocol_name::detail {

// A view of the input, or of one block in it. Each `field` names the value for an error.
class Reader {
public:
    Reader(const unsigned char* data, std::size_t size) : data_(data), end_(size) {}

    bool empty() const { return at_ == end_; }
    std::size_t offset() const { return at_; }
    std::size_t remaining() const { return end_ - at_; }
    const unsigned char* next() const { return data_ + at_; }

    // Whether there are enough bytes to read a varint, or to tell that it is malformed.
    template <class Format>
    bool holdsVarint() const {
        for (std::size_t at = at_; at < end_; ++at) {
            if (data_[at] < 0x80 || at + 1 - at_ == Format::kMostBytes) return true;
        }
        return false;
    }

    template <class Format>
    typename Format::Value number(const char* field) {
        if constexpr (Format::kIsVarint) {
            if (!empty() && *next() < 0x80) return Format::fromBits(data_[at_++]);
            return Format::fromBits(longVarint<Format>(field));
        } else {
            const unsigned char* bytes = take(Format::kSize, field, at_);
            std::uint64_t bits = 0;
            for (unsigned i = 0; i < Format::kSize; ++i) {
                const unsigned at = Format::kOrder == Order::HighFirst ? i : Format::kSize - 1 - i;
                bits = bits << 8 | bytes[at];
            }
            return Format::fromBits(bits);
        }
    }

    // A size or a count that an expression gave.
    template <class Number>
    std::uint64_t length(const Number& value, const char* field) const {
        if (isNegative(value)) fail(Fault::BadLength, "a negative length", field);
        return toSize(value);
    }

    Reader block(std::uint64_t size, const char* field) { return blockFrom(at_, size, field); }

    // The bytes behind a length, which is `surplus` more than their number.
    template <class Format>
    Reader prefixed(const char* field, int surplus = 0) {
        const std::size_t start = at_;
        const std::uint64_t size = length(number<Format>(field), field);
        const auto extra = static_cast<std::uint64_t>(surplus);  // wraps, and wraps back below
        if (surplus > 0 && size < extra) {
            malformed(Fault::BadLength, "a negative length", field, start);
        }
        return blockFrom(start, size - extra, field);
    }

    Reader terminated(std::string_view terminator, const char* field) {
        const std::size_t size = findTerminator(view(), terminator);
        if (size == terminator.npos) pastEnd(field, at_);
        const Reader found = block(size, field);
        at_ += terminator.size();
        return found;
    }

    void align(std::size_t start, std::size_t modulus, const char* field) {
        take((modulus - (at_ - start) % modulus) % modulus, field, at_);
    }

    // The next three take all that remains.
    Bytes bytes() {
        const unsigned char* first = data_ + std::exchange(at_, end_);
        return Bytes(first, next());
    }

    std::string_view text(const char* field) {
        const std::string_view value = view();
        if (!isUtf8(value)) fail(Fault::BadText, "bad UTF-8", field);
        at_ = end_;
        return value;
    }

    std::string text(Encoding encoding, const char* field) {
        std::optional<std::string> value = toUtf8(view(), encoding);
        if (!value) fail(Fault::BadText, "text that is not in its encoding", field);
        at_ = end_;
        return std::move(*value);
    }

    void finish(const char* field) const {
        if (!empty()) fail(Fault::LeftOver, "bytes left over", field);
    }

    // The error points `back` bytes before those that come next.
    [[noreturn]] void fail(Fault kind, const char* why, const char* field,
                           std::size_t back = 0) const {
        malformed(kind, why, field, at_ - back);
    }

    // More data could cure this at the end of the input, but not at the end of a block.
    [[noreturn]] void pastEnd(const char* field, std::size_t start) const {
        const Fault kind = isBlock_ ? Fault::Overrun : Fault::Truncated;
        malformed(kind, "field runs past its container", field, start);
    }

private:
    std::string_view view() const { return {reinterpret_cast<const char*>(next()), remaining()}; }

    const unsigned char* take(std::uint64_t size, const char* field, std::size_t start) {
        if (size > remaining()) pastEnd(field, start);
        at_ += static_cast<std::size_t>(size);
        return next() - size;
    }

    Reader blockFrom(std::size_t start, std::uint64_t size, const char* field) {
        Reader inner = *this;
        take(size, field, start);
        inner.end_ = at_;
        inner.isBlock_ = true;
        return inner;
    }

    template <class Format>
    std::uint64_t longVarint(const char* field) {
        const std::size_t start = at_;
        std::uint64_t bits = 0;
        bool isTooLarge = false;
        for (unsigned count = 0; count < Format::kMostBytes; ++count) {
            const unsigned byte = *take(1, field, start);
            const std::uint64_t group = byte & 0x7F;
            if constexpr (Format::kOrder == Order::HighFirst) {
                isTooLarge |= bits >> 57 != 0;
                bits = bits << 7 | group;
            } else {
                isTooLarge |= count >= 9 && group > (count == 9 ? 1 : 0);
                if (count <= 9) bits |= group << 7 * count;
            }
            if (byte >= 0x80) continue;
            const unsigned highest = Format::kOrder == Order::HighFirst ? data_[start] : byte;
            if (Format::kShortestOnly && count > 0 && (highest & 0x7F) == 0) {
                malformed(Fault::BadVarint, "over-long varint", field, start);
            }
            if (isTooLarge) malformed(Fault::BadVarint, "varint of over 64 bits", field, start);
            return bits;
        }
        malformed(Fault::BadVarint, "varint with too many bytes", field, start);
    }

    const unsigned char* data_;
    std::size_t at_ = 0;
    std::size_t end_;
    bool isBlock_ = false;
};

// Makes `packet` hold a new `Kind`. A plain emplace() would first fill the whole struct with zeros,
// which measurably slows the decoding of a small packet.
template <class Kind, class Packet>
Kind& holding(Packet& packet) {
    struct Defaults {
        operator Kind() const noexcept {
            Kind kind;
            return kind;
        }
    };
    return packet.template emplace<Kind>(Defaults());
}

// Required properties that a packet lacks. They are reported last and together, so that a caller
// can forgive one and know that the rest of the packet is sound.
class MissingProperties {
public:
    void add(const char* field, const Reader& block) {
        if (fields_.empty()) offset_ = block.offset();
        if (std::find(fields_.begin(), fields_.end(), field) == fields_.end()) {
            fields_.emplace_back(field);
        }
    }

    void report() const {
        if (!fields_.empty()) fail();
    }

private:
    [[noreturn]] void fail() const {
        throw MalformedPacket(Fault::MissingProperty, "missing property", fields_[0].c_str(),
                              offset_, fields_);
    }

    std::vector<std::string> fields_;
    std::size_t offset_ = 0;
};

}  // namespace protocol_name::detail
