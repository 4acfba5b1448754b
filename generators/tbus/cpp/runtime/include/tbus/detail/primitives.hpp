// Numbers, text and length-prefixed blocks, read strictly and written in the shortest form.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>

#include "../bytes.hpp"
#include "../errors.hpp"
#include "constants.hpp"

namespace tbus::detail {

[[noreturn]] inline void malformed(const char* why, const char* where) {
    throw MalformedPacket(std::string(why) + " in " + where);
}

[[noreturn]] inline void invalid(const char* what, const char* why) {
    throw InvalidArgument(std::string(what) + " " + why);
}

inline bool isUtf8(std::string_view text) {
    constexpr std::uint32_t kSmallest[] = {0, 0x80, 0x800, 0x10000};
    for (std::size_t at = 0; at < text.size();) {
        const unsigned lead = static_cast<unsigned char>(text[at++]);
        if (lead < 0x80) continue;
        const unsigned trailing = lead >= 0xF0 ? 3 : lead >= 0xE0 ? 2 : 1;
        if (lead < 0xC0 || lead >= 0xF8 || text.size() - at < trailing) return false;
        std::uint32_t point = lead & (0x3Fu >> trailing);
        for (unsigned count = 0; count < trailing; ++count) {
            const unsigned next = static_cast<unsigned char>(text[at++]);
            if ((next & 0xC0) != 0x80) return false;
            point = point << 6 | (next & 0x3F);
        }
        const bool surrogate = point >= 0xD800 && point <= 0xDFFF;
        if (point < kSmallest[trailing] || point > 0x10FFFF || surrogate) return false;
    }
    return true;
}

// Each `field` names the value for an error message.
class Reader {
public:
    Reader(const unsigned char* data, std::size_t size) : at_(data), size_(size) {}
    explicit Reader(const Bytes& data) : Reader(data.data(), data.size()) {}

    bool empty() const { return size_ == 0; }
    std::size_t remaining() const { return size_; }
    unsigned nextType() const { return Reader(*this).byte("header") >> kTypeShift; }
    unsigned byte(const char* field) { return *take(1, field); }

    template <class Number>
    Number number(std::size_t size, const char* field) {
        const unsigned char* bytes = take(size, field);
        std::uint64_t value = 0;
        for (std::size_t i = 0; i < size; ++i) {
            value = value << 8 | bytes[kBigEndian ? i : size - 1 - i];
        }
        return static_cast<Number>(value);
    }

    std::uint32_t varint(const char* field) {
        std::uint32_t value = 0;
        for (unsigned count = 0; count < kVarintBytes; ++count) {
            const unsigned next = byte(field);
            const std::uint32_t group = next & 0x7F;
            value = kVarintLowFirst ? value | group << 7 * count : value << 7 | group;
            if (next >= 0x80) continue;
            if (count > 0 && value >> 7 * count == 0) malformed("over-long varint", field);
            return value;
        }
        malformed("varint with too many bytes", field);
    }

    Reader block(const char* field) {
        const std::size_t size = varint(field);
        return Reader(take(size, field), size);
    }

    std::string text(const char* field) {
        const Reader bytes = block(field);
        std::string value(reinterpret_cast<const char*>(bytes.at_), bytes.size_);
        if (!isUtf8(value)) malformed("bad UTF-8", field);
        return value;
    }

    Bytes rest() {
        const std::size_t size = size_;
        const unsigned char* first = take(size, "");
        return Bytes(first, first + size);
    }

    void finish(const char* field) const {
        if (!empty()) malformed("bytes left over", field);
    }

    // 0 while the packet is incomplete.
    std::size_t wholePacketSize() const {
        std::size_t last = 1;
        while (last < size_ && last < kVarintBytes && at_[last] >= 0x80) ++last;
        if (last >= size_) return 0;
        const std::size_t size = 1 + last + Reader(at_ + 1, last).varint("length");
        return size <= size_ ? size : 0;
    }

private:
    const unsigned char* take(std::size_t size, const char* field) {
        if (size > size_) malformed("field runs past its container", field);
        size_ -= size;
        return std::exchange(at_, at_ + size);
    }

    const unsigned char* at_;
    std::size_t size_;
};

// The ids met so far in one block of properties.
class PropertyIds {
public:
    unsigned readNext(Reader& block) {
        const unsigned id = block.byte("properties");
        if (std::exchange(seen_[id], true)) malformed("repeated property", "properties");
        return id;
    }

    void require(unsigned id, const char* field) const {
        if (!seen_[id]) malformed("missing property", field);
    }

private:
    bool seen_[0x100] = {};
};

class Writer {
public:
    Writer() { out_.reserve(kTypicalSize); }

    void byte(std::uint64_t value) { out_.push_back(static_cast<unsigned char>(value)); }
    void bytes(const Bytes& data) { out_.insert(out_.end(), data.begin(), data.end()); }

    void number(std::uint64_t value, std::size_t size, const char* field) {
        if (size < sizeof value && value >> 8 * size != 0) invalid(field, "is too large");
        for (std::size_t i = 0; i < size; ++i) byte(value >> 8 * (kBigEndian ? size - 1 - i : i));
    }

    void varint(std::size_t value, const char* field) {
        const std::size_t start = out_.size();
        out_.resize(start + varintSize(value, field));
        putVarint(start, value, varintSize(value, field));
    }

    void text(std::string_view value, const char* field) {
        if (!isUtf8(value)) invalid(field, "is not valid UTF-8");
        varint(value.size(), field);
        out_.insert(out_.end(), value.begin(), value.end());
    }

    // Most lengths take one byte, so one is set aside, and endBlock makes room for more.
    std::size_t beginBlock() {
        byte(0);
        return out_.size() - 1;
    }

    void endBlock(std::size_t start, const char* field) {
        const std::size_t length = out_.size() - start - 1;
        const unsigned size = varintSize(length, field);
        out_.insert(out_.begin() + static_cast<std::ptrdiff_t>(start), size - 1, 0);
        putVarint(start, length, size);
    }

    Bytes take() { return std::move(out_); }

private:
    static constexpr std::size_t kTypicalSize = 128;

    static unsigned varintSize(std::size_t value, const char* field) {
        if (value > kVarintMax) invalid(field, "is too large");
        unsigned size = 1;
        while (value >>= 7) ++size;
        return size;
    }

    void putVarint(std::size_t start, std::size_t value, unsigned size) {
        for (unsigned i = 0; i < size; ++i) {
            const std::size_t group = value >> 7 * (kVarintLowFirst ? i : size - 1 - i) & 0x7F;
            out_[start + i] = static_cast<unsigned char>(i + 1 < size ? group | 0x80 : group);
        }
    }

    Bytes out_;
};

}  // namespace tbus::detail
