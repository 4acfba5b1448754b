// What decoding cannot show: the encoder's refusals, the Framer, and the names that a user writes.
#include <cmath>

template <class Error, class Call>
std::string thrown(Call call) {
    try {
        call();
    } catch (const Error& error) {
        return error.what();
    }
    return "";
}

template <class Kind, class Packet>
Kind as(const Packet& packet) {
    if constexpr (std::is_same_v<Kind, Packet>) {
        return packet;
    } else {
        return std::get<Kind>(packet);
    }
}

#define REFUSES(protocol, Type, change, words)                                             \
    {                                                                                      \
        auto packet = as<protocol::wire::Type>(protocol::wire::decode(k##Type));           \
        change;                                                                            \
        const auto encode = [&] { protocol::wire::encode(packet); };                       \
        assert(thrown<protocol::InvalidArgument>(encode).find(words) != std::string::npos); \
    }

inline void checkRefusals() {
    REFUSES(choice_codec, Choice, packet.kind = 2, "body must hold a ChoiceBodyData")
    REFUSES(numbers_codec, Numbers, packet.u24 = 1 << 24, "u24 is too large")
    REFUSES(numbers_codec, Numbers, packet.s24l = 1 << 23, "s24l is out of range")
    REFUSES(packed_codec, Packed, packet.head.offset = -33, "offset is out of range")
    REFUSES(packed_codec, Packed, packet.data.pop_back(), "data does not have the size")
    REFUSES(rebuilt_codec, Rebuilt, packet.points.resize(256), "count cannot hold the length of Points")
    REFUSES(strings_codec, Strings, packet.zero += '\0', "zero may not hold its terminator")
    REFUSES(strings_codec, Strings, packet.zero = "\xFF", "zero is not valid UTF-8")
    REFUSES(strings_codec, Strings, packet.padded = "é", "does not fit its encoding")
    REFUSES(strings_codec, Strings, packet.padded = "1234567", "padded is larger than the room")
    REFUSES(strings_codec, Strings, packet.latin.assign(256, 'a'), "latin is too large")
    REFUSES(lists_codec, Lists, packet.width = 3, "must have as many items as: Width")
    REFUSES(lists_codec, Lists, packet.path.push_back(0), "path must end with its first item")
    REFUSES(lists_codec, Lists, packet.path.clear(), "path must end with its first item")
    REFUSES(branches_codec, Branches, packet.version = 9, "version breaks the rule")
    REFUSES(branches_codec, Branches, packet.version = 2, "extra must be given exactly when")
    REFUSES(branches_codec, Branches, packet.verb = "put", "argument has no case")
    REFUSES(trailing_codec, Trailing, packet.reason.reset(), "note can be given only with reason")
    REFUSES(trailing_codec, Trailing, packet.reason = 3, "reason breaks the rule")
    REFUSES(trailing_codec, Trailing, packet.half = 65520, "half is out of range")
    REFUSES(nested_codec, Box, packet.inner = nullptr, "inner must be given")
    REFUSES(nested_codec, Box, packet.inner = std::make_shared<nested_codec::wire::Packet>(packet),
            "inner may not be a BOX")
}

template <class Framer>
void checkFramer(const probe::Bytes& packet) {
    Framer framer;
    for (int round = 0; round < 3; ++round) {
        for (const unsigned char byte : packet) {
            assert(!framer.nextFrame());
            framer.feed(&byte, 1);
        }
        framer.feed(packet);
        assert(framer.nextFrame() == packet && framer.next() && framer.pending() == 0);
    }
}

// Every boundary between two 16-bit floats up to the smallest normal ones, and some after that.
inline void checkRounding() {
    using Half = trailing_codec::detail::Float16;
    for (std::uint64_t bits = 0; bits < 0x7BFF; bits += bits < 0x410 ? 1 : 31) {
        const float low = Half::fromBits(bits), middle = (low + Half::fromBits(bits + 1)) / 2;
        assert(Half::toBits(low, "") == bits && Half::toBits(-low, "") == (bits | 0x8000));
        assert(Half::toBits(std::nextafter(middle, 0.f), "") == bits);
        assert(Half::toBits(middle, "") == bits + bits % 2);
        assert(Half::toBits(std::nextafter(middle, 1e9f), "") == bits + 1);
    }
}

inline void checks() {
    checkRounding();
    checkRefusals();
    sensor_codec::wire::Readings readings;
    readings.body.values = {21500, -4};
    checkFramer<sensor_codec::wire::Framer>(sensor_codec::wire::encode(readings));
    checkFramer<strings_codec::wire::Framer>(kStrings);

    sensor_codec::wire::Framer announced(100);
    announced.feed({0x5E, 2, 0xFF, 0xFF, 0xFF, 0xFF});
    assert(thrown<sensor_codec::MalformedPacket>([&] { announced.next(); }).find("over the limit") == 0);
    strings_codec::wire::Framer endless(100);
    endless.feed(probe::Bytes(101, 'a'));
    assert(thrown<strings_codec::MalformedPacket>([&] { endless.next(); }).find("over the limit") == 0);

    awkward_names_codec::wire::AwkwardNames awkward;
    awkward.class_ = awkward_names_codec::wire::AwkwardNamesClass::Eof;
    awkward.errno_ = awkward.packet.namespace_ = 1;
    assert(awkward_names_codec::wire::encode(awkward).front() == 2);
    assert(rebuilt_codec::wire::Rebuilt().hops == 8);
}
