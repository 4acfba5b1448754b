// Text encodings. In a packet's struct, text is always UTF-8, whatever it is on the wire.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <optional>
#include <string>
#include <string_view>

namespace protocol_name::detail {

enum class Encoding { Utf8, Ascii, Latin1, Utf16Le, Utf16Be };

inline constexpr std::uint32_t kNoCharacter = 0xFFFFFFFF;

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

inline std::uint32_t nextUtf16(std::string_view text, std::size_t& at, bool isLittle) {
    const auto unit = [&]() -> std::uint32_t {
        if (text.size() - at < 2) return kNoCharacter;
        const std::uint32_t first = static_cast<unsigned char>(text[at++]);
        const std::uint32_t second = static_cast<unsigned char>(text[at++]);
        return isLittle ? second << 8 | first : first << 8 | second;
    };
    const std::uint32_t high = unit();
    if (!isSurrogate(high)) return high;
    const std::uint32_t low = unit();
    if (high >= 0xDC00 || low < 0xDC00 || low > 0xDFFF) return kNoCharacter;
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

inline void appendUtf16(std::string& text, std::uint32_t point, bool isLittle) {
    if (point >= 0x10000) {
        appendUtf16(text, 0xD800 + ((point - 0x10000) >> 10), isLittle);
        point = 0xDC00 + (point & 0x3FF);
    }
    text += static_cast<char>(isLittle ? point : point >> 8);
    text += static_cast<char>(isLittle ? point >> 8 : point);
}

// Empty if the text is not in `from`, or holds a character that `to` does not have.
inline std::optional<std::string> converted(std::string_view text, Encoding from, Encoding to) {
    const auto isWide = [](Encoding each) { return each >= Encoding::Utf16Le; };
    const auto either = [&](Encoding each) { return from == each || to == each; };
    const std::uint32_t highest = either(Encoding::Ascii)    ? 0x7F
                                  : either(Encoding::Latin1) ? 0xFF
                                                             : 0x10FFFF;
    std::string result;
    for (std::size_t at = 0; at < text.size();) {
        const std::uint32_t point = from == Encoding::Utf8 ? nextUtf8(text, at)
                                    : isWide(from) ? nextUtf16(text, at, from == Encoding::Utf16Le)
                                                   : static_cast<unsigned char>(text[at++]);
        if (point > highest) return std::nullopt;
        if (to == Encoding::Utf8) {
            appendUtf8(result, point);
        } else if (isWide(to)) {
            appendUtf16(result, point, to == Encoding::Utf16Le);
        } else {
            result += static_cast<char>(point);
        }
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
