// The two digests that the format of a store uses: CRC-32 as in zlib, and SHA-256 (FIPS 180-4).
#pragma once

#include <array>
#include <cmath>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace tbus::detail::resilient {

template <class Data>
std::uint32_t crc32(const Data& data, std::uint32_t crc = 0) {
    static const auto table = [] {
        std::array<std::uint32_t, 256> entries{};
        for (std::uint32_t byte = 0; byte < entries.size(); ++byte) {
            std::uint32_t entry = byte;
            for (int bit = 0; bit < 8; ++bit) entry = (entry >> 1) ^ (entry & 1 ? 0xEDB88320 : 0);
            entries[byte] = entry;
        }
        return entries;
    }();
    crc = ~crc;
    for (const auto byte : data) crc = table[(crc ^ static_cast<unsigned>(byte)) & 0xFF] ^ crc >> 8;
    return ~crc;
}

inline void appendBigEndian(std::string& data, std::uint64_t number, int bytes) {
    while (bytes-- > 0) data += static_cast<char>(number >> 8 * bytes);
}

inline std::uint64_t readBigEndian(std::string_view data) {
    std::uint64_t number = 0;
    for (const char byte : data) number = number << 8 | static_cast<unsigned char>(byte);
    return number;
}

inline std::string toHex(std::string_view data) {
    std::string digits;
    for (const char byte : data) {
        for (const int shift : {4, 0}) digits += "0123456789abcdef"[(byte >> shift) & 0xF];
    }
    return digits;
}

// It only names a file, so it is written for brevity.
inline std::string sha256(std::string data) {
    using Words = std::vector<std::uint32_t>;
    const auto turn = [](std::uint32_t word, int by) { return word >> by | word << (32 - by); };
    const auto fraction = [](double root) {
        return static_cast<std::uint32_t>(std::ldexp(root - std::floor(root), 32));
    };
    Words hash, constants;  // from the roots of the first primes
    for (int number = 2; constants.size() < 64; ++number) {
        int factor = 2;
        while (number % factor != 0) ++factor;
        if (factor < number) continue;
        if (hash.size() < 8) hash.push_back(fraction(std::sqrt(number)));
        constants.push_back(fraction(std::cbrt(number)));
    }
    const std::size_t size = data.size();
    data.append(1, '\x80').append((119 - size % 64) % 64, '\0');
    appendBigEndian(data, 8 * std::uint64_t{size}, 8);
    for (std::size_t block = 0; block < data.size(); block += 64) {
        Words w, v = hash;
        for (std::size_t t = 0; t < 64; ++t) {
            if (t < 16) {
                const std::uint64_t word = readBigEndian(data.substr(block + 4 * t, 4));
                w.push_back(static_cast<std::uint32_t>(word));
            } else {
                const std::uint32_t x = w[t - 15], y = w[t - 2];
                w.push_back(w[t - 16] + (turn(x, 7) ^ turn(x, 18) ^ x >> 3) + w[t - 7] +
                            (turn(y, 17) ^ turn(y, 19) ^ y >> 10));
            }
            const std::uint32_t a = v[0], e = v[4];
            const std::uint32_t t1 = v[7] + (turn(e, 6) ^ turn(e, 11) ^ turn(e, 25)) +
                                     ((e & v[5]) ^ (~e & v[6])) + constants[t] + w[t];
            const std::uint32_t t2 = (turn(a, 2) ^ turn(a, 13) ^ turn(a, 22)) +
                                     ((a & v[1]) ^ (a & v[2]) ^ (v[1] & v[2]));
            v = {t1 + t2, a, v[1], v[2], v[3] + t1, e, v[5], v[6]};
        }
        for (std::size_t at = 0; at < hash.size(); ++at) hash[at] += v[at];
    }
    std::string digest;
    for (const std::uint32_t word : hash) appendBigEndian(digest, word, 4);
    return digest;
}

}  // namespace tbus::detail::resilient
