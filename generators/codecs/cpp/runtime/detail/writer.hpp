// Writes values as bytes, and refuses those that no reader would take.
#pragma once

#include <algorithm>
#include <utility>

#include "../bytes.hpp"
#include "numbers.hpp"
#include "text.hpp"

namespace protocol_name::detail {

inline std::string encodedText(std::string_view value, Encoding encoding, const char* field) {
    std::optional<std::string> encoded = fromUtf8(value, encoding);
    if (!encoded) invalid(field, "is not valid UTF-8, or does not fit its encoding");
    return std::move(*encoded);
}

// Each `field` names the value for an error. Each `start` is the offset at which a block began.
class Writer {
public:
    Writer() { out_.reserve(kTypicalSize); }

    std::size_t offset() const { return out_.size(); }
    Bytes take() { return std::move(out_); }

    template <class Format>
    void number(typename Format::Value value, const char* field) {
        const std::uint64_t bits = Format::toBits(value, field);
        const unsigned size = sizeOf<Format>(bits);
        for (unsigned i = 0; i < size; ++i) out_.push_back(byteOf<Format>(bits, i, size));
    }

    template <class Format>
    void length(std::uint64_t value, const char* field) {
        number<Format>(asLength<Format>(value, field), field);
    }

    void bytes(const Bytes& data) { append(data.data(), data.size()); }

    void text(std::string_view value, const char* field) {
        if (!isUtf8(value)) invalid(field, "is not valid UTF-8");
        append(value);
    }

    void text(std::string_view value, Encoding encoding, const char* field) {
        append(encodedText(value, encoding, field));
    }

    // Leaves room for a length. Most varints take one byte, and endPrefixed makes room for more.
    template <class Format>
    std::size_t beginPrefixed() {
        for (unsigned i = 0; i < sizeOf<Format>(0); ++i) out_.push_back(0);
        return offset();
    }

    // The length is `surplus` more than the number of bytes behind it.
    template <class Format>
    void endPrefixed(std::size_t start, const char* field, int surplus = 0) {
        const std::size_t amount = offset() - start + static_cast<std::size_t>(surplus);
        const auto bits = Format::toBits(asLength<Format>(amount, field), field);
        const unsigned size = sizeOf<Format>(bits), room = sizeOf<Format>(0);
        if (size > room) {
            out_.insert(out_.begin() + static_cast<std::ptrdiff_t>(start), size - room, 0);
        }
        for (unsigned i = 0; i < size; ++i) out_[start - room + i] = byteOf<Format>(bits, i, size);
    }

    void endExact(std::size_t start, std::uint64_t size, const char* field) const {
        if (offset() - start != size) invalid(field, "does not have the size that it must have");
    }

    void endPadded(std::size_t start, std::uint64_t size, unsigned char padding,
                   const char* field) {
        if (size > out_.max_size() - start) invalid(field, "has an impossible size");
        if (offset() - start > size) invalid(field, "is larger than the room that it has");
        out_.resize(start + static_cast<std::size_t>(size), padding);
    }

    void endAligned(std::size_t start, std::size_t modulus, unsigned char padding) {
        out_.resize(offset() + (modulus - (offset() - start) % modulus) % modulus, padding);
    }

    void endTerminated(std::size_t start, std::string_view terminator, const char* field) {
        const std::size_t size = offset() - start;
        append(terminator);
        const std::string_view all(reinterpret_cast<const char*>(out_.data()), offset());
        if (findTerminator(all.substr(start), terminator) != size) {
            invalid(field, "may not hold its terminator");
        }
    }

private:
    static constexpr std::size_t kTypicalSize = 128;
    static constexpr std::size_t kSpareRoom = 16;

    void append(std::string_view data) {
        append(reinterpret_cast<const unsigned char*>(data.data()), data.size());
    }

    void append(const unsigned char* data, std::size_t size) {
        // Without spare room, endPrefixed would have to allocate again for a longer varint.
        if (size > out_.capacity() - offset()) {
            out_.reserve(std::max(2 * offset(), offset() + size + kSpareRoom));
        }
        out_.insert(out_.end(), data, data + size);
    }

    template <class Format>
    static typename Format::Value asLength(std::uint64_t value, const char* field) {
        if (value > Format::kHighest) invalid(field, "is too large");
        return static_cast<typename Format::Value>(value);
    }

    template <class Format>
    static unsigned sizeOf([[maybe_unused]] std::uint64_t bits) {
        if constexpr (Format::kIsVarint) {
            unsigned size = 1;
            while (bits >>= 7) ++size;
            return size;
        } else {
            return Format::kSize;
        }
    }

    template <class Format>
    static unsigned char byteOf(std::uint64_t bits, unsigned index, unsigned size) {
        const unsigned place = Format::kOrder == Order::LowFirst ? index : size - 1 - index;
        if (!Format::kIsVarint) return static_cast<unsigned char>(bits >> 8 * place);
        const unsigned more = index + 1 < size ? 0x80 : 0;
        return static_cast<unsigned char>((bits >> 7 * place & 0x7F) | more);
    }

    Bytes out_;
};

}  // namespace protocol_name::detail
