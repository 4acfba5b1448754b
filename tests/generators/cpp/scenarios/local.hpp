// Against a broker with the extension `local`.
#pragma once

#include "support.hpp"

// More than fits in a channel at once, with small messages between.
SCENARIO(large_payloads_keep_their_bytes_and_order) {
    const auto payload = [](int number) {
        return Bytes(number % 2 ? 10 : 4 << 20, static_cast<unsigned char>(number));
    };
    std::atomic<int> count{0};
    auto service = connected("service"), caller = connected("caller");
    service.subscribe("echo", echo);
    service.subscribe("data", [&](auto* it) { CHECK(it->getPayload() == payload(count++)); });
    CHECK(caller.request("echo", payload(2)) == payload(2));
    for (int number = 0; number < 24; ++number) caller.publishMessage("data", payload(number));
    caller.disconnect();
    SOON(count == 24);
}
