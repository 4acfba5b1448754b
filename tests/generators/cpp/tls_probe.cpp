// Echoes large payloads through a broker, and prints "echoed" or the error.
// Run as: program HOST PORT [--cafile F] [--certfile F] [--keyfile F]
#include <iostream>
#include <tbus/client.hpp>

namespace {

bool echoes(tbus::TBusClient& client) {
    client.subscribe("echo", [](tbus::ReceivedMessage* m) { m->setResponse(m->getPayload()); });
    tbus::Bytes large(900'000);
    for (std::size_t i = 0; i < large.size(); ++i) large[i] = static_cast<unsigned char>(i % 251);
    std::vector<std::uint16_t> requests;
    for (int i = 0; i < 8; ++i) requests.push_back(client.publishRequest("echo", large));
    bool same = client.request("echo", {1}) == tbus::Bytes{1};
    for (const std::uint16_t id : requests) same &= client.awaitResponse(id) == large;
    return same;
}

}  // namespace

int main(int argc, char** argv) {
    tbus::Options options;
    options.tls = argc == 3;  // otherwise a file alone must turn it on
    for (int i = 3; i + 1 < argc; i += 2) {
        const std::string flag = argv[i];
        if (flag == "--cafile") options.cafile = argv[i + 1];
        if (flag == "--certfile") options.certfile = argv[i + 1];
        if (flag == "--keyfile") options.keyfile = argv[i + 1];
    }
    try {
        tbus::TBusClient client("probe", argv[1], std::stoi(argv[2]), options);
        client.connectToBroker();
        std::cout << (echoes(client) ? "echoed" : "garbled");
        client.disconnect();
    } catch (const tbus::TlsError& error) {
        std::cout << "TlsError: " << error.what();
    } catch (const tbus::InvalidArgument& error) {
        std::cout << "InvalidArgument: " << error.what();
    }
}
