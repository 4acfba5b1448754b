// Scenarios for the reference broker, and for a test that plays the broker.
#include "support.hpp"

SCENARIO(bad_arguments_throw_before_anything_is_sent) {
    auto client = connected("client");
    for (const char* topic : {"", "a/#", "\xC0\xAF"}) {
        THROWS(InvalidArgument, client.publishMessage(topic, {}));
        THROWS(InvalidArgument, client.publishRequest(topic, {}));
    }
    THROWS(InvalidArgument, client.subscribe("\xFF", echo));
    THROWS(InvalidArgument, client.disconnect(0, "\xFF"));
    THROWS(InvalidArgument, client.awaitResponse(9));
    THROWS(InvalidArgument, client.connectToBroker());
    THROWS(Refused, connected("client"));
    Options secure;
    secure.tls = true;  // which this build lacks
    THROWS(InvalidArgument, connected("secure", secure));
    client.subscribe("echo", echo);
    CHECK(client.request("echo", Bytes(5 << 20, 1)).size() == 5 << 20);
}

SCENARIO(payload_helpers_give_values_and_lengths) {
    int length = 0;
    CHECK(encode2Bytes(0x0102) == Bytes{1, 2} && decode2Bytes({1, 2, 3}) == 0x0102);
    CHECK(encode4Bytes(258) == Bytes{0, 0, 1, 2} && decode4Bytes({0, 0, 1, 2}) == 258);
    CHECK(decodeVarLenInt(encodeVarLenInt(128), &length) == 128 && length == 2);
    CHECK(decodeString({1, 'a', 'b'}, &length) == "a" && length == 2);
    THROWS(MalformedPacket, decodeString({}));
    THROWS(MalformedPacket, LengthPrefixed<std::uint8_t>::decode(encodeString("256")));
    CHECK(LengthPrefixed<int>::encode(-21) == encodeString("-21"));
    CHECK(LengthPrefixed<int>::decode(encodeString("-21")) == -21);
    CHECK(LengthPrefixed<Bytes>::encode({1}) == Bytes{1});
}

SCENARIO(a_handler_can_ask_its_own_subscription) {
    auto client = connected("client");
    const Service<int, int> factorial(client, "factorial");
    factorial.serve([factorial](int n) { return n < 2 ? 1 : n * factorial.call(n - 1); });
    CHECK(factorial.call(5) == 120);
}

SCENARIO(a_response_waits_for_a_client_that_returns) {
    auto server = connected("server"), caller = connected("caller");
    const auto id = caller.publishRequest("later", {5}, false, 60);
    caller.disconnect();
    THROWS(Disconnected, caller.awaitResponse(id));
    server.subscribe("later", echo);
    caller.connectToBroker(false);
    CHECK(caller.awaitResponse(id) == Bytes{5});
}

SCENARIO(reconnect_restores_what_was_subscribed) {
    std::atomic<int> lost{0}, back{0};
    Options options;
    options.onConnectionLost = [&](const Error&) { ++lost; };
    auto plain = connected("plain", options);
    options.reconnect = true;
    options.onReconnected = [&] { ++back; };
    auto client = connected("client", options);
    client.subscribe("a", echo);
    client.subscribe("b", echo);
    client.unsubscribe("b");
    auto pending = plain.requestAsync("nobody", {}, false, 60);
    askTest("restart");
    SOON(lost == 2 && back == 1);
    THROWS(Disconnected, pending.get());
    THROWS(Disconnected, plain.publishMessage("a", {}));
    plain.connectToBroker();
    CHECK(plain.request("a", {1}) == Bytes{1});
    // The request is stored for a later subscriber only if the broker has none for it now.
    const auto id = plain.publishRequest("b", {2}, false, 30);
    plain.subscribe("b", echo);
    CHECK(plain.awaitResponse(id) == Bytes{2});
}

SCENARIO(ids_go_round_past_an_open_request) {
    auto server = connected("server"), caller = connected("caller");
    server.subscribe("echo", echo);
    const auto open = caller.publishRequest("later", {9}, false, 600);
    for (int n = 1; n <= 70000; ++n) {
        const auto id = caller.publishRequest("echo", {}, false, 600);
        CHECK(id != 0 && id != open);
        if (n % 500 == 0) caller.awaitResponse(id);
    }
    server.subscribe("later", echo);
    CHECK(caller.awaitResponse(open) == Bytes{9});
}

SCENARIO(small_writes_are_not_delayed) {
    auto server = connected("server"), caller = connected("caller");
    server.subscribe("echo", echo);
    for (int n = 0; n < 200; ++n) CHECK(caller.request("echo", {1}) == Bytes{1});
    int sockets = 0;
    for (int descriptor = 3; descriptor < 64; ++descriptor) {
        int on = 0;
        socklen_t size = sizeof on;
        if (getsockopt(descriptor, IPPROTO_TCP, TCP_NODELAY, &on, &size) == 0 && on) ++sockets;
    }
    CHECK(sockets == 2);
}

SCENARIO(a_stalled_broker_holds_the_publisher_back) {
    Options options;
    options.maxUnsentBytes = 1 << 20;
    auto client = connected("client", options);
    int sent = 0;
    THROWS(TimedOut, for (; sent < 20000; ++sent) client.publishMessage("t", Bytes(10000)));
    askTest(std::to_string(sent).c_str());
    client.disconnect();
}

SCENARIO(the_window_joins_steady_traffic) {
    Options options;
    options.bulking = Bulking::Window;
    auto client = connected("client", options);
    for (int n = 0; n < 200; ++n) {
        client.publishMessage("t", {});
        std::this_thread::sleep_for(200us);
    }
}

SCENARIO(a_full_broker_refers_the_client) {
    Options options;
    options.followServerReference = true;
    CHECK(connected("client", options).isConnected());
}

SCENARIO(nonsense_is_a_protocol_error) { THROWS(ProtocolError, connected("client")); }
