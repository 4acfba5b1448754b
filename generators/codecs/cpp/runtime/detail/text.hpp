// Text encodings. In a packet's struct, text is always UTF-8, whatever it is on the wire.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>

namespace protocol_name::detail {

// Those other than UTF-8. Utf16 and Utf32 may begin with a byte order mark, and are little-endian
// without one. They are written little-endian, with the mark unless the text is empty.
enum class Encoding { Ascii, Latin1, Utf16, Utf16Le, Utf16Be, Utf32, Utf32Le, Utf32Be };

// The code units of an encoding.
struct Units {
    explicit Units(Encoding encoding)
        : size(encoding >= Encoding::Utf32 ? 4 : encoding >= Encoding::Utf16 ? 2 : 1),
          isLittle(encoding != Encoding::Utf16Be && encoding != Encoding::Utf32Be),
          hasMark(encoding == Encoding::Utf16 || encoding == Encoding::Utf32),
          highest(encoding == Encoding::Ascii ? 0x7F : size == 1 ? 0xFF : 0x10FFFF) {}

    unsigned shift(unsigned index) const { return 8 * (isLittle ? index : size - 1 - index); }

    unsigned size;
    bool isLittle;
    bool hasMark;
    std::uint32_t highest;  // of the characters that it can carry
};

inline constexpr std::uint32_t kNoCharacter = 0xFFFFFFFF;
inline constexpr std::uint32_t kByteOrderMark = 0xFEFF;

inline bool isSurrogate(std::uint32_t point) { return point >= 0xD800 && point <= 0xDFFF; }

// Each of the next two reads the character at `at`, and moves `at` past it.
inline std::uint32_t nextUtf8(std::string_view text, std::size_t& at) {
    constexpr std::uint32_t kSmallest[] = {0, 0x80, 0x800, 0x10000};
    const unsigned lead = static_cast<unsigned char>(text[at++]);
    if (lead < 0x80) return lead;
    const unsigned trailing = lead >= 0xF0 ? 3 : lead >= 0xE0 ? 2 : 1;
    if (lead < 0xC0 || lead >= 0xF8 || text.size() - at < trailing) return kNoCharacter;
    std::uint32_t point = lead & (0x3Fu >> trailing);
    for (unsigned count = 0; count < trailing; ++count) {
        const unsigned next = static_cast<unsigned char>(text[at++]);
        if ((next & 0xC0) != 0x80) return kNoCharacter;
        point = point << 6 | (next & 0x3F);
    }
    const bool isLegal = point >= kSmallest[trailing] && point <= 0x10FFFF && !isSurrogate(point);
    return isLegal ? point : kNoCharacter;
}

inline std::uint32_t nextCharacter(std::string_view text, std::size_t& at, const Units& units) {
    const auto unit = [&]() -> std::uint32_t {
        if (text.size() - at < units.size) return kNoCharacter;
        std::uint32_t value = 0;
        for (unsigned i = 0; i < units.size; ++i) {
            value |= std::uint32_t{static_cast<unsigned char>(text[at++])} << units.shift(i);
        }
        return value;
    };
    const std::uint32_t high = unit();
    if (!isSurrogate(high)) return high <= units.highest ? high : kNoCharacter;
    const std::uint32_t low = unit();
    if (units.size != 2 || high >= 0xDC00 || low < 0xDC00 || low > 0xDFFF) return kNoCharacter;
    return 0x10000 + ((high - 0xD800) << 10) + (low - 0xDC00);
}

inline bool isUtf8(std::string_view text) {
    std::size_t at = 0;
    // Most text is ASCII, which can be checked eight bytes at a time.
    for (std::uint64_t word; text.size() - at >= sizeof word; at += sizeof word) {
        std::memcpy(&word, text.data() + at, sizeof word);
        if (word & 0x8080808080808080) break;
    }
    while (at < text.size()) {
        if (static_cast<unsigned char>(text[at]) < 0x80) {
            ++at;
        } else if (nextUtf8(text, at) == kNoCharacter) {
            return false;
        }
    }
    return true;
}

inline void appendUtf8(std::string& text, std::uint32_t point) {
    constexpr unsigned kLead[] = {0, 0xC0, 0xE0, 0xF0};
    unsigned trailing = point < 0x80 ? 0 : point < 0x800 ? 1 : point < 0x10000 ? 2 : 3;
    text += static_cast<char>(kLead[trailing] | point >> 6 * trailing);
    while (trailing-- > 0) text += static_cast<char>(0x80 | (point >> 6 * trailing & 0x3F));
}

inline void appendCharacter(std::string& text, std::uint32_t point, const Units& units) {
    if (units.size == 2 && point >= 0x10000) {
        appendCharacter(text, 0xD800 + ((point - 0x10000) >> 10), units);
        point = 0xDC00 + (point & 0x3FF);
    }
    for (unsigned i = 0; i < units.size; ++i) text += static_cast<char>(point >> units.shift(i));
}

// Takes the byte order from a mark at the start. Returns the size of the mark, or 0.
inline std::size_t readMark(std::string_view text, Units& units) {
    for (const bool isLittle : {false, true}) {
        units.isLittle = isLittle;
        std::size_t at = 0;
        if (nextCharacter(text, at, units) == kByteOrderMark) return at;
    }
    return 0;
}

// Gives nothing if the text is not in that encoding.
inline std::optional<std::string> toUtf8(std::string_view text, Encoding from) {
    Units units(from);
    std::string result;
    for (std::size_t at = units.hasMark ? readMark(text, units) : 0; at < text.size();) {
        const std::uint32_t point = nextCharacter(text, at, units);
        if (point == kNoCharacter) return std::nullopt;
        appendUtf8(result, point);
    }
    return result;
}

// Gives nothing if the text is not UTF-8, or holds a character that the encoding does not have.
inline std::optional<std::string> fromUtf8(std::string_view text, Encoding to) {
    const Units units(to);
    std::string result;
    if (units.hasMark && !text.empty()) appendCharacter(result, kByteOrderMark, units);
    for (std::size_t at = 0; at < text.size();) {
        const std::uint32_t point = nextUtf8(text, at);
        if (point > units.highest) return std::nullopt;
        appendCharacter(result, point, units);
    }
    return result;
}

inline std::string_view withoutPadding(std::string_view text) {
    while (!text.empty() && text.back() == '\0') text.remove_suffix(1);
    return text;
}

// The offset of the first terminator that is at a multiple of its own length, or npos.
inline std::size_t findTerminator(std::string_view data, std::string_view terminator) {
    std::size_t at = data.find(terminator);
    while (at != data.npos && at % terminator.size() != 0) at = data.find(terminator, at + 1);
    return at;
}

}  // namespace protocol_name::detail
