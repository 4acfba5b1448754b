// The formats of numbers on the wire. Reader and Writer take one as a template argument.
#pragma once

#include <cstdint>
#include <cstring>
#include <limits>
#include <type_traits>

#include "../codec_errors.hpp"

namespace protocol_name::detail {

// Whether the most significant byte, or group of seven bits, comes first or last.
enum class Order { HighFirst, LowFirst };

inline constexpr std::uint64_t kMostUnsigned = ~std::uint64_t{0};

// A number of `Width` bits, in two's complement if `Number` is signed.
template <class Number, unsigned Width>
struct BitField {
    using Value = Number;
    static constexpr std::uint64_t kMask = kMostUnsigned >> (64 - Width);
    static constexpr std::uint64_t kHighest = std::is_signed_v<Value> ? kMask >> 1 : kMask;
    static constexpr std::uint64_t kSign = kMask - kHighest;

    static Value fromBits(std::uint64_t bits) {
        return static_cast<Value>(((bits & kMask) ^ kSign) - kSign);
    }

    static std::uint64_t toBits(Value value, const char* field) {
        const auto bits = static_cast<std::uint64_t>(value);
        if (bits + kSign > kMask) invalid(field, kSign ? "is out of range" : "is too large");
        return bits & kMask;
    }
};

template <class Number, unsigned Size, Order ByteOrder = Order::HighFirst>
struct Integer : BitField<Number, 8 * Size> {
    static constexpr bool kIsVarint = false;
    static constexpr unsigned kSize = Size;
    static constexpr Order kOrder = ByteOrder;
};

template <class Number, Order ByteOrder>
struct Floating {
    static_assert(std::numeric_limits<Number>::is_iec559);
    using Value = Number;
    using Word = std::conditional_t<sizeof(Value) == 4, std::uint32_t, std::uint64_t>;
    static constexpr bool kIsVarint = false;
    static constexpr unsigned kSize = sizeof(Value);
    static constexpr Order kOrder = ByteOrder;

    static Value fromBits(std::uint64_t bits) {
        const auto word = static_cast<Word>(bits);
        Value value;
        std::memcpy(&value, &word, sizeof value);
        return value;
    }

    static std::uint64_t toBits(Value value, const char*) {
        Word word;
        std::memcpy(&word, &value, sizeof word);
        return word;
    }
};

// IEEE 754's 16-bit format, held in a float: a sign, 5 bits of exponent and 10 of fraction.
template <Order ByteOrder>
struct HalfFloating {
    using Value = float;
    using Single = Floating<float, ByteOrder>;
    static constexpr bool kIsVarint = false;
    static constexpr unsigned kSize = 2;
    static constexpr Order kOrder = ByteOrder;
    static constexpr std::uint64_t kInfinity = 0x7C00, kSingleInfinity = 0x7F800000;
    static constexpr std::uint64_t kBiasGap = 127 - 15;

    static Value fromBits(std::uint64_t bits) {
        const std::uint64_t sign = (bits & 0x8000) << 16, rest = bits & 0x7FFF;
        if (rest >= kInfinity) return Single::fromBits(sign | kSingleInfinity | rest << 13);
        if (rest >= 0x400) return Single::fromBits(sign | ((rest << 13) + (kBiasGap << 23)));
        const float subnormal = static_cast<float>(rest) * 0x1p-24f;
        return sign ? -subnormal : subnormal;
    }

    // Rounds to the nearest, and a tie to the even one.
    static std::uint64_t toBits(Value value, const char* field) {
        const std::uint64_t single = Single::toBits(value, field);
        const std::uint64_t sign = single >> 16 & 0x8000, rest = single & 0x7FFFFFFF;
        if (rest >= kSingleInfinity) {
            const std::uint64_t fraction = rest >> 13 & 0x3FF;
            const bool isLostNan = rest > kSingleInfinity && fraction == 0;
            return sign | kInfinity | (isLostNan ? 0x200 : fraction);
        }
        const std::uint64_t exponent = rest >> 23;
        if (exponent < kBiasGap - 10) return sign;
        const bool isNormal = exponent > kBiasGap;
        const std::uint64_t wide = isNormal ? rest - (kBiasGap << 23) : (rest & 0x7FFFFF) | 0x800000;
        const std::uint64_t dropped = isNormal ? 13 : 14 + kBiasGap - exponent;
        const std::uint64_t belowHalf = (std::uint64_t{1} << (dropped - 1)) - 1;
        const std::uint64_t bits = (wide + belowHalf + (wide >> dropped & 1)) >> dropped;
        if (bits >= kInfinity) invalid(field, "is out of range");
        return sign | bits;
    }
};

enum class Forms { Any, ShortestOnly };

// Seven bits in each byte, whose top bit says that another follows. A signed `Number` is mapped to
// an unsigned one first, in the order 0, -1, 1, -2 and so on (zigzag).
template <class Number, unsigned MostBytes, Order GroupOrder, Forms Accepted>
struct Varint {
    using Value = Number;
    using Range = BitField<Number, (MostBytes < 10 ? 7 * MostBytes : 64)>;
    static constexpr bool kIsVarint = true;
    static constexpr unsigned kMostBytes = MostBytes;
    static constexpr Order kOrder = GroupOrder;
    static constexpr bool kShortestOnly = Accepted == Forms::ShortestOnly;
    static constexpr std::uint64_t kHighest = Range::kHighest;

    static Value fromBits(std::uint64_t bits) {
        return static_cast<Value>(Range::kSign ? bits >> 1 ^ (0 - (bits & 1)) : bits);
    }

    static std::uint64_t toBits(Value value, const char* field) {
        const std::uint64_t bits = Range::toBits(value, field);
        if (!Range::kSign) return bits;
        return (bits & Range::kSign ? ~(bits << 1) : bits << 1) & Range::kMask;
    }
};

template <class Number>
bool isNegative([[maybe_unused]] Number value) {
    if constexpr (std::is_signed_v<Number>) return value < 0;
    return false;
}

// A size that an expression gave. An impossible one becomes kMostUnsigned, which nothing has.
template <class Number>
std::uint64_t toSize(Number value) {
    return isNegative(value) ? kMostUnsigned : static_cast<std::uint64_t>(value);
}

inline std::uint64_t addSizes(std::uint64_t one, std::uint64_t other) {
    return other > kMostUnsigned - one ? kMostUnsigned : one + other;
}

// A schema's division rounds down, where that of C++ rounds towards zero. `divisor` is positive.
inline std::int64_t floorDivide(std::int64_t value, std::int64_t divisor) {
    return value / divisor - (value % divisor < 0);
}

inline std::int64_t floorRemainder(std::int64_t value, std::int64_t divisor) {
    return value % divisor + (value % divisor < 0 ? divisor : 0);
}

}  // namespace protocol_name::detail
