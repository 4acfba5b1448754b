// Exact arithmetic for the expressions of a schema whose values may not fit 64 bits.
#pragma once

#include <array>
#include <functional>
#include <utility>

#include "numbers.hpp"

namespace protocol_name::detail {

// A signed number of 512 bits. The generator refuses an expression that could need more.
class Wide {
public:
    template <class Number, class = std::enable_if_t<std::is_integral_v<Number>>>
    Wide(Number value) {
        const auto bits = static_cast<std::uint64_t>(value);
        digits_.fill(detail::isNegative(value) ? ~Digit{0} : 0);
        digits_[0] = static_cast<Digit>(bits);
        digits_[1] = static_cast<Digit>(bits >> 32);
    }

    // Its lowest bits.
    template <class Number, class = std::enable_if_t<std::is_integral_v<Number>>>
    explicit operator Number() const {
        return static_cast<Number>(std::uint64_t{digits_[1]} << 32 | digits_[0]);
    }

    bool hasSign() const { return digits_.back() >> 31; }

    friend Wide operator+(Wide left, const Wide& right) {
        std::uint64_t carry = 0;
        for (std::size_t at = 0; at < kDigits; ++at, carry >>= 32) {
            carry += std::uint64_t{left.digits_[at]} + right.digits_[at];
            left.digits_[at] = static_cast<Digit>(carry);
        }
        return left;
    }

    friend Wide operator*(const Wide& left, const Wide& right) {
        Wide product = 0;
        for (std::size_t row = 0; row < kDigits; ++row) {
            std::uint64_t carry = 0;
            for (std::size_t at = row; at < kDigits; ++at, carry >>= 32) {
                carry += std::uint64_t{left.digits_[row]} * right.digits_[at - row];
                carry += product.digits_[at];
                product.digits_[at] = static_cast<Digit>(carry);
            }
        }
        return product;
    }

    friend Wide operator-(const Wide& value) { return (value ^ -1) + 1; }
    friend Wide operator-(const Wide& left, const Wide& right) { return left + -right; }
    friend Wide operator&(Wide left, const Wide& right) { return left.mix(right, std::bit_and()); }
    friend Wide operator|(Wide left, const Wide& right) { return left.mix(right, std::bit_or()); }
    friend Wide operator^(Wide left, const Wide& right) { return left.mix(right, std::bit_xor()); }

    friend bool operator==(const Wide& a, const Wide& b) { return a.digits_ == b.digits_; }
    friend bool operator!=(const Wide& a, const Wide& b) { return !(a == b); }
    friend bool operator<(const Wide& a, const Wide& b) { return (a - b).hasSign(); }
    friend bool operator>(const Wide& a, const Wide& b) { return b < a; }
    friend bool operator<=(const Wide& a, const Wide& b) { return !(b < a); }
    friend bool operator>=(const Wide& a, const Wide& b) { return !(a < b); }

    // Long division, rounding down, by a divisor from 1 to 2 to the 63rd.
    Wide dividedBy(std::uint64_t divisor) const {
        if (hasSign()) return (*this ^ -1).dividedBy(divisor) ^ -1;
        Wide quotient = 0;
        std::uint64_t rest = 0;
        for (std::size_t bit = 32 * kDigits; bit-- > 0;) {
            rest = rest << 1 | (digits_[bit / 32] >> bit % 32 & 1);
            if (rest < divisor) continue;
            rest -= divisor;
            quotient.digits_[bit / 32] |= Digit{1} << bit % 32;
        }
        return quotient;
    }

private:
    using Digit = std::uint32_t;
    static constexpr std::size_t kDigits = 16;

    template <class Operation>
    Wide& mix(const Wide& other, Operation operation) {
        for (std::size_t at = 0; at < kDigits; ++at) {
            digits_[at] = operation(digits_[at], other.digits_[at]);
        }
        return *this;
    }

    std::array<Digit, kDigits> digits_;  // in two's complement, the lowest first
};

inline bool isNegative(const Wide& value) { return value.hasSign(); }

inline std::uint64_t toSize(const Wide& value) {
    return value < 0 || value > kMostUnsigned ? kMostUnsigned : static_cast<std::uint64_t>(value);
}

inline Wide floorDivide(const Wide& value, std::uint64_t divisor) {
    return value.dividedBy(divisor);
}

inline Wide floorRemainder(const Wide& value, std::uint64_t divisor) {
    return value - value.dividedBy(divisor) * divisor;
}

}  // namespace protocol_name::detail
