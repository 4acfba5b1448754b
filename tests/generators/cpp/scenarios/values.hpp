// The default encoding of typed topics and services.
#include <locale>
#include <limits>
#include <unordered_map>

#include "support.hpp"

template <class Value>
std::string recoded(const Bytes& payload) {
    try {
        const Bytes again = Serializer<Value>::encode(Serializer<Value>::decode(payload));
        return {again.begin(), again.end()};
    } catch (const InvalidPayload&) {
        return "invalid";
    }
}

struct DecimalComma : std::numpunct<char> {
    char do_decimal_point() const override { return ','; }
    std::string do_grouping() const override { return "\3"; }
};

// For each type and hexadecimal payload on standard input, what is written for the value read.
SCENARIO(json) {
    THROWS(InvalidArgument, Serializer<double>::encode(std::numeric_limits<double>::quiet_NaN()));
    THROWS(InvalidArgument, Serializer<float>::encode(std::numeric_limits<float>::infinity()));
    THROWS(InvalidArgument, Serializer<std::string>::encode("\xFF"));
    std::locale::global(std::locale(std::locale(), new DecimalComma));
    const std::map<std::string, std::string (*)(const Bytes&)> types{
        {"int", recoded<int>},
        {"u8", recoded<std::uint8_t>},
        {"u64", recoded<std::uint64_t>},
        {"float", recoded<float>},
        {"double", recoded<double>},
        {"bool", recoded<bool>},
        {"string", recoded<std::string>},
        {"flags", recoded<std::vector<bool>>},
        {"names", recoded<std::unordered_map<std::string, std::string>>},
        {"nested", recoded<std::map<int, std::vector<std::optional<int>>>>},
    };
    for (std::string type, digits; std::cin >> type >> digits;) {
        Bytes payload;
        for (std::size_t at = 2; at < digits.size(); at += 2) {
            payload.push_back(
                static_cast<unsigned char>(std::stoi(digits.substr(at, 2), nullptr, 16)));
        }
        std::cout << types.at(type)(payload) << "\n";
    }
}
