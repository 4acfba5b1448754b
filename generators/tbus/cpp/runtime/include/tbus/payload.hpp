// Values in the protocol's own encodings, for use in payloads. Each decoder reads the start of
// `data`, stores the number of bytes that it used in `*length`, and throws MalformedPacket.
#pragma once

#include "codec.hpp"
#include "detail/constants.hpp"
#include "errors.hpp"

namespace tbus {
namespace detail {

template <class Number>
using InDialect = Integer<Number, sizeof(Number), kBigEndian ? Order::HighFirst : Order::LowFirst>;

template <class Number>
Bytes packNumber(Number value) {
    Writer out;
    out.number<InDialect<Number>>(value, "the number");
    return out.take();
}

template <class Number>
std::pair<Number, std::size_t> unpackNumber(const Bytes& data) {
    Reader in(data.data(), data.size());
    return {in.number<InDialect<Number>>("the payload"), sizeof(Number)};
}

template <class Value>
Value withLength(std::pair<Value, std::size_t> unpacked, int* length) {
    if (length) *length = static_cast<int>(unpacked.second);
    return std::move(unpacked.first);
}

}  // namespace detail

inline Bytes encode2Bytes(std::uint16_t value) { return detail::packNumber(value); }
inline Bytes encode4Bytes(std::uint32_t value) { return detail::packNumber(value); }
inline Bytes encodeVarLenInt(std::uint32_t value) { return wire::packVarint(value); }
inline Bytes encodeString(std::string_view text) { return wire::packString(text); }

inline std::uint16_t decode2Bytes(const Bytes& data, int* length = nullptr) {
    return detail::withLength(detail::unpackNumber<std::uint16_t>(data), length);
}

inline std::uint32_t decode4Bytes(const Bytes& data, int* length = nullptr) {
    return detail::withLength(detail::unpackNumber<std::uint32_t>(data), length);
}

inline std::uint32_t decodeVarLenInt(const Bytes& data, int* length = nullptr) {
    return detail::withLength(wire::unpackVarint(data), length);
}

inline std::string decodeString(const Bytes& data, int* length = nullptr) {
    return detail::withLength(wire::unpackString(data), length);
}

}  // namespace tbus
