// Values in the protocol's own encodings, for use in payloads. Each decoder reads the start of
// `data`, stores the number of bytes that it used in `*length`, and throws MalformedPacket.
#pragma once

#include "detail/primitives.hpp"

namespace tbus {

inline Bytes encode2Bytes(std::uint16_t value) {
    detail::Writer out;
    out.number(value, sizeof value, "the number");
    return out.take();
}

inline Bytes encode4Bytes(std::uint32_t value) {
    detail::Writer out;
    out.number(value, sizeof value, "the number");
    return out.take();
}

inline Bytes encodeVarLenInt(std::uint32_t value) {
    detail::Writer out;
    out.varint(value, "the number");
    return out.take();
}

inline Bytes encodeString(std::string_view text) {
    detail::Writer out;
    out.text(text, "the text");
    return out.take();
}

inline std::uint16_t decode2Bytes(const Bytes& data, int* length = nullptr) {
    const auto value = detail::Reader(data).number<std::uint16_t>(2, "the payload");
    if (length) *length = sizeof value;
    return value;
}

inline std::uint32_t decode4Bytes(const Bytes& data, int* length = nullptr) {
    const auto value = detail::Reader(data).number<std::uint32_t>(4, "the payload");
    if (length) *length = sizeof value;
    return value;
}

inline std::uint32_t decodeVarLenInt(const Bytes& data, int* length = nullptr) {
    detail::Reader in(data);
    const std::uint32_t value = in.varint("the payload");
    if (length) *length = static_cast<int>(data.size() - in.remaining());
    return value;
}

inline std::string decodeString(const Bytes& data, int* length = nullptr) {
    detail::Reader in(data);
    std::string text = in.text("the payload");
    if (length) *length = static_cast<int>(data.size() - in.remaining());
    return text;
}

}  // namespace tbus
