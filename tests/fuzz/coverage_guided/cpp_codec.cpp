// libFuzzer's entry into the generated codec: what decodes must encode to a packet that is as long
// and that comes out the same again.
#include <cstdint>
#include <cstdlib>

#include <tbus/codec.hpp>

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
    namespace wire = tbus::wire;
    wire::Packet packet;
    try {
        const std::size_t announced = wire::packetSize(data, size);
        if (announced != 0 && announced < size) size = announced;
        packet = wire::decode(data, size);
    } catch (const tbus::MalformedPacket&) {
        return 0;
    }
    const tbus::Bytes encoded = wire::encode(packet);
    if (encoded.size() != size || wire::encode(wire::decode(encoded)) != encoded) std::abort();
    return 0;
}
