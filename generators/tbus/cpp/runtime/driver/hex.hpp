// Payloads as the driver writes them.
#pragma once

#include <cctype>
#include <stdexcept>
#include <string>
#include <string_view>
#include <tbus/bytes.hpp>

namespace hex {

inline constexpr std::string_view kDigits = "0123456789abcdef";

inline std::string encode(const tbus::Bytes& data) {
    std::string text;
    for (const unsigned byte : data) {
        text += kDigits[byte >> 4];
        text += kDigits[byte & 0x0F];
    }
    return text;
}

inline tbus::Bytes decode(const std::string& text) {
    const auto digit = [&](std::size_t at) {
        const int letter = std::tolower(static_cast<unsigned char>(text[at]));
        const std::size_t value = kDigits.find(static_cast<char>(letter));
        if (value == kDigits.npos) throw std::invalid_argument("the payload is not hex");
        return value;
    };
    tbus::Bytes data;
    for (std::size_t at = 0; at < text.size(); at += 2) {
        data.push_back(static_cast<unsigned char>(digit(at) << 4 | digit(at + 1)));
    }
    return data;
}

}  // namespace hex
