// Serves a request and calls it, through a running broker: tbus-example [HOST [PORT]]
#include <iostream>
#include <tbus/client.hpp>

int main(int argc, char** argv) try {
    const std::string host = argc > 1 ? argv[1] : "127.0.0.1";
    const auto connect = [&](const std::string& id) {
        auto client = argc > 2 ? tbus::TBusClient(id, host, std::stoi(argv[2]))
                               : tbus::TBusClient(id, host);
        client.connectToBroker();
        return client;
    };

    tbus::TBusClient server = connect("example-server");
    tbus::Service<int, int>(server, "triple").serve([](int number) { return 3 * number; });

    tbus::TBusClient caller = connect("example-caller");
    const int answer = tbus::Service<int, int>(caller, "triple").call(14);
    std::cout << "3 * 14 = " << answer << '\n';
} catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
}
