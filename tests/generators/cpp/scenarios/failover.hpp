// Several addresses, a first connection that is retried, and the limit on a packet's size. `host`
// may be a list, and `port` is then for its last entry.
#pragma once

#include "support.hpp"

SCENARIO(addresses_are_read_as_users_type_them) {
    const auto first = [](const Addresses& given) { return TBusClient("c", given).address(); };
    CHECK(first("a") == "a:5035" && first(" TBUS://a:7/ , b") == "a:7");
    CHECK(first({"::1", "b"}) == "[::1]:5035" && first({"[::1]:8", "b"}) == "[::1]:8");
    CHECK(TBusClient("c", "a:1", 2).address() == "a:1");
    for (const char* bad : {"", "a,", "a:", "a:0", "a:65536", "a:1x", "http://a", "a,retcp://b"}) {
        THROWS(InvalidArgument, first(bad));
    }
    CHECK(says(caught<InvalidArgument>([&] { first("retcp://a"); }), "tbus::resilient"));
    Options options;
    options.sessionStore = "file";
    THROWS(InvalidArgument, TBusClient("c", "a", options));
}

SCENARIO(one_error_names_every_address) {
    Options options;
    options.connectRetry = 0.3;
    const auto start = std::chrono::steady_clock::now();
    const auto error = caught<Disconnected>([&] { connected("c", options); });
    CHECK(std::chrono::steady_clock::now() - start >= 300ms);
    CHECK(says(error, host.substr(0, host.find(','))) && says(error, std::to_string(port)));

    options.connectRetry = std::numeric_limits<double>::infinity();
    TBusClient client("c", host, port, options);
    auto connecting = std::async(std::launch::async, [&] { client.connectToBroker(); });
    while (connecting.wait_for(50ms) == std::future_status::timeout) client.disconnect();
    THROWS(Disconnected, connecting.get());
}

SCENARIO(a_busy_broker_is_tried_again_but_not_a_bad_token) {
    Options options;
    options.connectRetry = 600;
    CHECK(caught<Refused>([&] { connected("c", options); }).reason() == 134u);
}

// The first broker is killed. The second takes packets of up to 1,000 bytes, and starts late.
SCENARIO(the_client_fails_over) {
    std::atomic<int> lost{0}, restored{0}, unsent{0};
    Options options;
    options.onConnectionLost = [&](const Error&) { CHECK(lost++ == restored); };
    options.onReconnected = [&] { CHECK(++restored == lost); };
    options.onUnconfirmed = [&](const auto& messages) { unsent += messages.at(0).topic == "big"; };
    options.onError = [](const std::exception& error) { CHECK(says(error, "limit of 1000")); };
    auto client = connected("c", options);
    CHECK(client.address() == host.substr(0, host.find(',')) && client.maxPacket() == 16 << 20);
    THROWS(PacketTooLarge, client.publishMessage("big", Bytes(16 << 20)));
    std::atomic<int> got{0};
    client.subscribe("small", [&](ReceivedMessage*) { ++got; });
    client.subscribe("grow", [](ReceivedMessage* message) { message->setResponse(Bytes(1000)); });
    askTest("kill");
    SOON(lost == 1);
    client.publishMessage("big", Bytes(1000));
    auto tooLarge = client.requestAsync("big", Bytes(1000), false, 600);
    for (int count = 0; count < 50; ++count) client.publishMessage("small", Bytes(100));
    askTest("start");
    THROWS(PacketTooLarge, tooLarge.get());
    SOON(got == 50 && restored == 1 && unsent == 1);
    CHECK(client.address() == "127.0.0.1:" + std::to_string(port) && client.maxPacket() == 1000);

    wire::Publish full;
    full.topic = "small";
    while (wire::encode(full).size() < 1000) full.payload.push_back(0);
    client.publishMessage("small", full.payload);
    full.payload.push_back(0);
    THROWS(PacketTooLarge, client.publishMessage("small", full.payload));
    THROWS(PacketTooLarge, client.request("small", full.payload));
    THROWS(PacketTooLarge, client.subscribe(std::string(1000, 'a'), echo));
    THROWS(TimedOut, client.request("grow", {}, false, 1));
    SOON(got == 51);
    client.disconnect();
    CHECK(lost == 1);
}
