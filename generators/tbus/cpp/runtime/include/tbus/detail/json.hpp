// JSON for values of a known type, written as Python's json.dumps writes it, in any locale.
#pragma once

#include <algorithm>
#include <charconv>
#include <cmath>
#include <cstdio>
#include <optional>
#include <string>
#include <type_traits>

#if !defined(__cpp_lib_to_chars)
#include <limits>
#include <locale>
#include <sstream>
#endif

#include "../bytes.hpp"
#include "../errors.hpp"
#include "text.hpp"

namespace tbus::detail::json {

template <class Value>
inline constexpr bool kIsInteger = std::is_integral_v<Value> && !std::is_same_v<Value, bool>;

template <class Value>
inline constexpr bool kIsOptional = false;
template <class Value>
inline constexpr bool kIsOptional<std::optional<Value>> = true;

template <class Value, class = void>
inline constexpr bool kIsMap = false;
template <class Value>
inline constexpr bool kIsMap<Value, std::void_t<typename Value::mapped_type>> = true;

// A string of wide characters is no list.
template <class Value, class = void>
inline constexpr bool kIsText = false;
template <class Value>
inline constexpr bool kIsText<Value, std::void_t<typename Value::traits_type>> = true;

template <class Value, class = void>
inline constexpr bool kIsList = false;
template <class Value>
inline constexpr bool kIsList<Value, decltype(std::declval<Value&>().pop_back())> = !kIsText<Value>;

inline constexpr std::string_view kEscaped = "\"\\\b\f\n\r\t/", kEscapes = "\"\\bfnrt/";

// Nothing unless all of the text is an integer in range.
template <class Integer>
std::optional<Integer> toInteger(std::string_view text) {
    if (text == "-0") return Integer{0};
    std::conditional_t<std::is_signed_v<Integer>, long long, unsigned long long> wide = 0;
    const auto result = std::from_chars(text.data(), text.data() + text.size(), wide);
    if (result.ec != std::errc() || result.ptr != text.data() + text.size()) return std::nullopt;
    const auto value = static_cast<Integer>(wide);
    return value == wide ? std::optional(value) : std::nullopt;
}

// Nothing if it is too large, and with some libraries if it is too small.
template <class Real>
std::optional<Real> toReal(std::string_view text) {
    Real value = 0;
#if defined(__cpp_lib_to_chars)
    const bool fits =
        std::from_chars(text.data(), text.data() + text.size(), value).ec == std::errc();
#else
    std::istringstream in{std::string(text)};
    in.imbue(std::locale::classic());
    const bool fits = !(in >> value).fail();
#endif
    return fits ? std::optional(value) : std::nullopt;
}

// With the fewest digits that read back as the value: `1.5e+03`.
template <class Real>
std::string toScientific(Real value) {
#if defined(__cpp_lib_to_chars)
    char text[64];
    return {text,
            std::to_chars(text, text + sizeof text, value, std::chars_format::scientific).ptr};
#else
    for (int decimals = 0;; ++decimals) {
        std::ostringstream out;
        out.imbue(std::locale::classic());
        out.precision(decimals);
        out << std::scientific << value;
        const bool isLongest = decimals + 1 >= std::numeric_limits<Real>::max_digits10;
        if (isLongest || toReal<Real>(out.str()) == value) return out.str();
    }
#endif
}

class Encoder {
public:
    template <class Value>
    void write(const Value& value) {
        if constexpr (std::is_same_v<Value, bool>) {
            out_ += value ? "true" : "false";
        } else if constexpr (kIsInteger<Value>) {
            out_ += std::to_string(value);
        } else if constexpr (std::is_floating_point_v<Value>) {
            if (!std::isfinite(value)) invalid("JSON", "has no NaN and no infinity");
            if (std::signbit(value)) out_ += '-';
            writeMagnitude(toScientific(std::fabs(value)));
        } else if constexpr (std::is_same_v<Value, std::string>) {
            writeString(value);
        } else if constexpr (kIsOptional<Value>) {
            value ? write(*value) : void(out_ += "null");
        } else if constexpr (kIsMap<Value>) {
            out_ += '{';
            for (const auto& [key, each] : value) {
                if (out_.back() != '{') out_ += ',';
                if constexpr (kIsInteger<typename Value::key_type>) {
                    writeString(std::to_string(key));
                } else {
                    writeString(key);
                }
                out_ += ':';
                write(each);
            }
            out_ += '}';
        } else {
            static_assert(kIsList<Value>, "no JSON for this type: specialize tbus::Serializer");
            out_ += '[';
            for (const auto& each : value) {
                if (out_.back() != '[') out_ += ',';
                write<typename Value::value_type>(each);
            }
            out_ += ']';
        }
    }

    Bytes take() const { return {out_.begin(), out_.end()}; }

private:
    // Always with a point or an exponent, so that no reader takes it for an integer.
    void writeMagnitude(const std::string& scientific) {
        const std::size_t mark = scientific.find('e');
        const int exponent = std::stoi(scientific.substr(mark + 1));
        if (exponent < -4 || exponent >= 16) return void(out_ += scientific);
        std::string digits = scientific.substr(0, mark).erase(1, 1);
        if (exponent < 0) digits.insert(0, static_cast<std::size_t>(-exponent), '0');
        const auto point = static_cast<std::size_t>(std::max(exponent, 0)) + 1;
        if (digits.size() <= point) digits.resize(point + 1, '0');
        out_ += digits.insert(point, 1, '.');
    }

    void writeString(std::string_view text) {
        if (!isUtf8(text)) invalid("the text", "is not valid UTF-8");
        out_ += '"';
        for (std::size_t at = 0; at < text.size();) {
            const char letter = text[at++];
            unsigned point = static_cast<unsigned char>(letter);
            if (point >= 0x20 && point < 0x7F && letter != '"' && letter != '\\') {
                out_ += letter;
            } else if (const std::size_t index = kEscaped.find(letter); index != kEscaped.npos) {
                out_ += {'\\', kEscapes[index]};
            } else {
                int trailing = (point >= 0xC0) + (point >= 0xE0) + (point >= 0xF0);
                if (trailing > 0) point &= 0x3Fu >> trailing;
                while (trailing-- > 0) point = point << 6 | (text[at++] & 0x3F);
                if (point > 0xFFFF) writeCodeUnit(0xD800 | (point - 0x10000) >> 10);
                writeCodeUnit(point > 0xFFFF ? 0xDC00 | (point & 0x3FF) : point);
            }
        }
        out_ += '"';
    }

    void writeCodeUnit(unsigned unit) {
        char escape[8];
        std::snprintf(escape, sizeof escape, "\\u%04x", unit & 0xFFFF);
        out_ += escape;
    }

    std::string out_;
};

// It recurses only as deep as the C++ type is nested, whatever the payload holds.
class Decoder {
public:
    explicit Decoder(const Bytes& payload)
        : text_(reinterpret_cast<const char*>(payload.data()), payload.size()) {
        if (!isUtf8(text_)) throw InvalidPayload("the payload is not UTF-8, so it is no JSON");
        take("\xEF\xBB\xBF");  // a byte order mark
    }

    template <class Value>
    Value whole() {
        Value value = read<Value>();
        skipSpace();
        if (at_ < text_.size()) fail("its end");
        return value;
    }

private:
    template <class Value>
    Value read() {
        if constexpr (std::is_same_v<Value, bool>) {
            if (accept("true")) return true;
            expect("false", "true or false");
            return false;
        } else if constexpr (kIsInteger<Value>) {
            const std::string_view text = number("an integer");
            if (const auto value = toInteger<Value>(text)) return *value;
            at_ -= text.size();
            fail(text.find_first_of(".eE") == text.npos ? "an integer in range" : "an integer");
        } else if constexpr (std::is_floating_point_v<Value>) {
            const std::string_view text = number("a number");
            if (const auto value = toReal<Value>(text)) return *value;
            if (isBelowOne(text)) return text.front() == '-' ? -Value{0} : Value{0};
            at_ -= text.size();
            fail("a number in range");
        } else if constexpr (std::is_same_v<Value, std::string>) {
            return readString();
        } else if constexpr (kIsOptional<Value>) {
            return accept("null") ? Value() : Value(read<typename Value::value_type>());
        } else if constexpr (kIsMap<Value>) {
            Value members;
            expect("{", "an object");
            if (accept("}")) return members;
            do {
                auto key = readKey<typename Value::key_type>();
                expect(":", "a colon");
                members.insert_or_assign(std::move(key), read<typename Value::mapped_type>());
            } while (accept(","));
            expect("}", "a comma or the object's end");
            return members;
        } else {
            static_assert(kIsList<Value>, "no JSON for this type: specialize tbus::Serializer");
            Value items;
            expect("[", "a list");
            if (accept("]")) return items;
            do {
                items.push_back(read<typename Value::value_type>());
            } while (accept(","));
            expect("]", "a comma or the list's end");
            return items;
        }
    }

    template <class Key>
    Key readKey() {
        if constexpr (kIsInteger<Key>) {
            const std::size_t start = at_;
            const std::string text = readString();
            const auto key = toInteger<Key>(text);
            if (key && std::to_string(*key) == text) return *key;
            at_ = start;
            fail("an integer in range as the key");
        } else {
            return readString();
        }
    }

    [[noreturn]] void fail(const char* wanted) const {
        throw InvalidPayload("the payload is not the JSON that was expected: at byte " +
                             std::to_string(at_) + " should be " + wanted);
    }

    void skipSpace() { at_ = std::min(text_.find_first_not_of(" \t\r\n", at_), text_.size()); }

    bool take(std::string_view word) {
        if (text_.substr(at_, word.size()) != word) return false;
        at_ += word.size();
        return true;
    }

    bool accept(std::string_view word) {
        skipSpace();
        return take(word);
    }

    void expect(std::string_view word, const char* wanted) {
        if (!accept(word)) fail(wanted);
    }

    void takeDigits(const char* wanted) {
        const std::size_t end = std::min(text_.find_first_not_of("0123456789", at_), text_.size());
        if (std::exchange(at_, end) == end) fail(wanted);
    }

    std::string_view number(const char* wanted) {
        skipSpace();
        const std::size_t start = at_;
        take("-");
        if (!take("0")) takeDigits(wanted);
        if (take(".")) takeDigits("a digit");
        if (take("e") || take("E")) {
            if (!take("+")) take("-");
            takeDigits("a digit");
        }
        return text_.substr(start, at_ - start);
    }

    // For a number that is out of range: whether it only rounds to zero.
    static bool isBelowOne(std::string_view text) {
        const std::string_view digits = text.substr(0, text.find_first_of("eE"));
        const auto point = static_cast<long long>(std::min(digits.find('.'), digits.size()));
        const auto first = static_cast<long long>(digits.find_first_of("123456789"));
        if (digits.size() == text.size()) return first > point;
        text.remove_prefix(digits.size() + 1);
        if (text.front() == '+') text.remove_prefix(1);
        const auto exponent = toInteger<int>(text);
        return exponent ? point - first + *exponent <= 0 : text.front() == '-';
    }

    std::string readString() {
        expect("\"", "a string");
        std::string value;
        for (;;) {
            if (at_ == text_.size()) fail("the string's end");
            if (static_cast<unsigned char>(text_[at_]) < 0x20) fail("no control character");
            const char letter = text_[at_++];
            if (letter == '"') return value;
            if (letter != '\\') {
                value += letter;
            } else if (take("u")) {
                appendUtf8(value, codePoint());
            } else {
                const std::size_t index =
                    at_ < text_.size() ? kEscapes.find(text_[at_]) : text_.npos;
                if (index == text_.npos) fail("an escape");
                value += kEscaped[index];
                ++at_;
            }
        }
    }

    unsigned codeUnit() {
        const std::string_view digits = text_.substr(at_, 4);
        unsigned unit = 0;
        const char* end =
            std::from_chars(digits.data(), digits.data() + digits.size(), unit, 16).ptr;
        if (end - digits.data() != 4) fail("four hexadecimal digits");
        at_ += 4;
        return unit;
    }

    unsigned codePoint() {
        const unsigned first = codeUnit();
        if ((first & 0xF800) != 0xD800) return first;
        const unsigned second = first < 0xDC00 && take("\\u") ? codeUnit() : 0;
        if ((second & 0xFC00) != 0xDC00) fail("a whole surrogate pair");
        return 0x10000 + ((first & 0x3FF) << 10 | (second & 0x3FF));
    }

    static void appendUtf8(std::string& text, unsigned point) {
        constexpr unsigned kLeads[] = {0x00, 0xC0, 0xE0, 0xF0};
        int trailing = (point >= 0x80) + (point >= 0x800) + (point >= 0x10000);
        text += static_cast<char>(kLeads[trailing] | point >> 6 * trailing);
        while (trailing-- > 0) text += static_cast<char>(0x80 | (point >> 6 * trailing & 0x3F));
    }

    std::string_view text_;
    std::size_t at_ = 0;
};

}  // namespace tbus::detail::json
