// The part of the probe that is the same for every protocol.
#pragma once

#include <cassert>
#include <cstdio>
#include <iostream>

namespace probe {

using Bytes = std::vector<unsigned char>;

// The result has no spare capacity that could hide a read past its end.
inline Bytes fromHex(const std::string& digits) {
    Bytes data(digits.size() / 2);
    for (std::size_t at = 0; at < data.size(); ++at) {
        data[at] = static_cast<unsigned char>(std::stoi(digits.substr(2 * at, 2), nullptr, 16));
    }
    return data;
}

inline void show(std::monostate) { std::printf("null"); }

inline void show(const Bytes& data) {
    std::putchar('"');
    for (const unsigned byte : data) std::printf("%02x", byte);
    std::putchar('"');
}

inline void show(const std::string& text) {
    std::putchar('"');
    for (const char letter : text) {
        const auto byte = static_cast<unsigned char>(letter);
        std::printf(byte < 0x20 || byte == '"' || byte == '\\' ? "\\u%04x" : "%c", byte);
    }
    std::putchar('"');
}

template <class Number, class = std::enable_if_t<std::is_arithmetic_v<Number>>>
void show(Number value) {
    if constexpr (std::is_same_v<Number, bool>) {
        std::printf(value ? "true" : "false");
    } else if constexpr (std::is_floating_point_v<Number>) {
        std::printf("\"%a\"", static_cast<double>(value));
    } else {
        std::cout << +value;
    }
}

template <class Item>
void show(const std::vector<Item>& items);
template <class Value>
void show(const std::shared_ptr<Value>& pointer) { show(*pointer); }

template <class... Options>
void showChosen(const std::variant<Options...>& value);
template <class Value>
void showAny(const Value& value) { show(value); }
template <class... Options>
void showAny(const std::variant<Options...>& value) { showChosen(value); }

template <class... Options>
void showChosen(const std::variant<Options...>& value) {
    ((std::holds_alternative<Options>(value) ? showAny(std::get<Options>(value)) : void()), ...);
}

template <class Item>
void show(const std::vector<Item>& items) {
    std::putchar('[');
    for (std::size_t at = 0; at < items.size(); ++at) {
        if (at > 0) std::putchar(',');
        showAny(items[at]);
    }
    std::putchar(']');
}

class Object {
public:
    Object() { std::putchar('{'); }
    ~Object() { std::putchar('}'); }

    template <class Value>
    void add(const char* name, const Value& value) {
        std::printf("%s\"%s\":", std::exchange(separator_, ","), name);
        showAny(value);
    }

    template <class Value>
    void add(const char* name, const std::optional<Value>& value) {
        if (value) add(name, *value);
    }

private:
    const char* separator_ = "";
};

template <class Packet, class Malformed, class Invalid>
void answer(const Bytes& data, Packet (*decode)(const Bytes&), Bytes (*encode)(const Packet&),
            std::size_t (*packetSize)(const unsigned char*, std::size_t)) {
    {
        Object object;
        try {
            object.add("size", packetSize(data.data(), data.size()));
        } catch (const Malformed&) {
        }
        try {
            const Packet packet = decode(data);
            for (std::size_t cut = 0; cut < data.size() && cut < 8; ++cut) {
                assert(packetSize(data.data(), cut) == 0);
            }
            object.add("packet", packet);
            object.add("encoded", encode(packet));
        } catch (const Malformed& error) {
            assert(error.offset() <= data.size());
            object.add("fault", static_cast<int>(error.kind()));
            object.add("missing", error.missing());
        } catch (const Invalid& error) {
            object.add("refusal", std::string(error.what()));
        }
    }
    std::putchar('\n');
}

}  // namespace probe
