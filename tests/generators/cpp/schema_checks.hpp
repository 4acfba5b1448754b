// What decoding cannot show: the encoder's refusals, the Framer, and the names that a user writes.
template <class Error, class Call>
std::string thrown(Call call) {
    try {
        call();
    } catch (const Error& error) {
        return error.what();
    }
    return "";
}

#define REFUSES(protocol, Type, change, words)                                             \
    {                                                                                      \
        auto packet = std::get<protocol::wire::Type>(protocol::wire::decode(k##Type));     \
        change;                                                                            \
        const auto encode = [&] { protocol::wire::encode(packet); };                       \
        assert(thrown<protocol::InvalidArgument>(encode).find(words) != std::string::npos); \
    }

inline void checkRefusals() {
    REFUSES(choice, Choice, packet.kind = 2, "body must hold a ChoiceBodyData")
    REFUSES(numbers, Numbers, packet.u24 = 1 << 24, "u24 is too large")
    REFUSES(numbers, Numbers, packet.s24l = 1 << 23, "s24l is out of range")
    REFUSES(packed, Packed, packet.head.offset = -33, "offset is out of range")
    REFUSES(packed, Packed, packet.data.pop_back(), "data does not have the size")
    REFUSES(rebuilt, Rebuilt, packet.points.resize(256), "count cannot hold the length of Points")
    REFUSES(strings, Strings, packet.zero += '\0', "zero may not hold its terminator")
    REFUSES(strings, Strings, packet.zero = "\xFF", "zero is not valid UTF-8")
    REFUSES(strings, Strings, packet.padded = "é", "does not fit its encoding")
    REFUSES(strings, Strings, packet.padded = "1234567", "padded is larger than the room")
    REFUSES(strings, Strings, packet.latin.assign(256, 'a'), "latin is too large")
    REFUSES(lists, Lists, packet.width = 3, "must have as many items as: Width")
    REFUSES(lists, Lists, packet.path.push_back(0), "path must end with its first item")
    REFUSES(lists, Lists, packet.path.clear(), "path must end with its first item")
    REFUSES(branches, Branches, packet.version = 9, "version breaks the rule")
    REFUSES(branches, Branches, packet.version = 2, "extra must be given exactly when")
    REFUSES(branches, Branches, packet.verb = "put", "argument has no case")
    REFUSES(nested, Box, packet.inner = nullptr, "inner must be given")
    REFUSES(nested, Box, packet.inner = std::make_shared<nested::wire::Packet>(packet),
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

inline void checks() {
    checkRefusals();
    sensor::wire::Readings readings;
    readings.body.values = {21500, -4};
    checkFramer<sensor::wire::Framer>(sensor::wire::encode(readings));
    checkFramer<strings::wire::Framer>(kStrings);

    sensor::wire::Framer announced(100);
    announced.feed({0x5E, 2, 0xFF, 0xFF, 0xFF, 0xFF});
    assert(thrown<sensor::MalformedPacket>([&] { announced.next(); }).find("over the limit") == 0);
    strings::wire::Framer endless(100);
    endless.feed(probe::Bytes(101, 'a'));
    assert(thrown<strings::MalformedPacket>([&] { endless.next(); }).find("over the limit") == 0);

    awkward_names::wire::AwkwardNames awkward;
    awkward.class_ = awkward_names::wire::AwkwardNamesClass::Eof;
    awkward.errno_ = awkward.packet.namespace_ = 1;
    assert(awkward_names::wire::encode(awkward).front() == 2);
    assert(rebuilt::wire::Rebuilt().hops == 8);
}
