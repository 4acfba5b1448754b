// As much JSON as the driver needs: one object a line, of which nested values are skipped.
#pragma once

#include <cctype>
#include <cstdio>
#include <map>
#include <stdexcept>
#include <string>
#include <utility>

namespace json {

// A string's value is its text, and any other is kept as it was written. Nulls are left out.
using Object = std::map<std::string, std::string>;

inline std::string quote(const std::string& text) {
    std::string quoted = "\"";
    for (const char letter : text) {
        if (letter == '"' || letter == '\\' || static_cast<unsigned char>(letter) < 0x20) {
            char escape[8];
            std::snprintf(escape, sizeof escape, "\\u%04x", static_cast<unsigned char>(letter));
            quoted += escape;
        } else {
            quoted += letter;
        }
    }
    return quoted + '"';
}

class Parser {
public:
    explicit Parser(std::string line) : line_(std::move(line)) {}

    Object object() {
        Object members;
        expect('{');
        if (accept('}')) return members;
        do {
            expect('"');
            const std::string key = text();
            expect(':');
            if (accept('"')) {
                members[key] = text();
            } else if (const std::string value = otherValue(); value != "null") {
                members[key] = value;
            }
        } while (accept(','));
        expect('}');
        return members;
    }

private:
    [[noreturn]] static void fail() { throw std::invalid_argument("the line is no JSON object"); }

    char next() {
        if (at_ >= line_.size()) fail();
        return line_[at_++];
    }

    bool accept(char wanted) {
        while (std::isspace(static_cast<unsigned char>(line_[at_]))) ++at_;
        return line_[at_] == wanted && next();
    }

    void expect(char wanted) {
        if (!accept(wanted)) fail();
    }

    std::string otherValue() {
        std::string value;
        for (int depth = 0; depth > 0 || (line_[at_] != ',' && line_[at_] != '}');) {
            const char letter = next();
            if (letter == '"') text();
            if (letter == '[' || letter == '{') ++depth;
            if (letter == ']' || letter == '}') --depth;
            if (!std::isspace(static_cast<unsigned char>(letter))) value += letter;
        }
        return value;
    }

    // The rest of a string whose opening quote has been read.
    std::string text() {
        const std::string escapes = "\"\\/bfnrt";
        std::string value;
        for (char letter = next(); letter != '"'; letter = next()) {
            if (letter != '\\') {
                value += letter;
            } else if ((letter = next()) == 'u') {
                appendUtf8(value, codePoint());
            } else if (const std::size_t index = escapes.find(letter); index != escapes.npos) {
                value += "\"\\/\b\f\n\r\t"[index];
            } else {
                fail();
            }
        }
        return value;
    }

    unsigned long codeUnit() {
        return std::stoul(std::string{next(), next(), next(), next()}, nullptr, 16);
    }

    unsigned long codePoint() {
        const unsigned long first = codeUnit();
        if ((first & 0xFC00) != 0xD800 || line_.compare(at_, 2, "\\u") != 0) return first;
        at_ += 2;
        return 0x10000 + ((first & 0x3FF) << 10 | (codeUnit() & 0x3FF));
    }

    static void appendUtf8(std::string& text, unsigned long point) {
        constexpr unsigned long kLeads[] = {0x00, 0xC0, 0xE0, 0xF0};
        int trailing = (point >= 0x80) + (point >= 0x800) + (point >= 0x10000);
        text += static_cast<char>(kLeads[trailing] | point >> 6 * trailing);
        while (trailing-- > 0) text += static_cast<char>(0x80 | (point >> 6 * trailing & 0x3F));
    }

    std::string line_;
    std::size_t at_ = 0;
};

}  // namespace json
