// Refused messages, lost connections and slow links.
#include "support.hpp"

inline Options quiet(bool reconnect = false) {
    Options options;
    options.reconnect = reconnect;
    options.onConnectionLost = [](const Error&) {};
    options.maxPacket = 32 << 20;  // so that it is the broker that refuses
    return options;
}

SCENARIO(a_refused_publish_is_always_an_error) {
    const auto refuse = [](TBusClient& client, int round) {
        round % 4 ? client.publishMessage("$watch/reserved", {})
                  : client.publishMessage("large", Bytes(17 << 20));
    };
    for (int round = 0; round < 8; ++round) {
        auto client = connected("client" + std::to_string(round), quiet());
        refuse(client, round);
        if (round >= 4) SOON(!client.isConnected());
        if (round % 4 == 1) {
            CHECK(caught<Disconnected>([&] { client.flush(); }).reason() == 128u);
        } else {
            CHECK(caught<Disconnected>([&] { client.disconnect(); }).reason() == 128u);
        }
        client.disconnect();  // it is said once
    }

    std::atomic<int> told{0};
    Options options = quiet();
    options.onError = [&](const std::exception& error) { told += says(error, "1 message"); };
    connected("destroyed", options).publishMessage("$watch/reserved", {});
    CHECK(told == 1);

    options = quiet(true);
    options.onUnconfirmed = [&](const auto& messages) { told += messages.at(0).topic == "large"; };
    auto client = connected("reconnecting", options);
    refuse(client, 0);
    THROWS(Disconnected, client.flush());
    client.publishMessage("fine", {});
    client.flush();
    client.publishMessage("$watch/reserved", {});
    THROWS(Disconnected, client.disconnect());
    CHECK(told == 2);
}

// Each round, the test stops the broker and then starts it.
SCENARIO(restarts_lose_nothing_that_was_queued) {
    std::atomic<int> received{0};
    auto reader = connected("reader", quiet(true)), writer = connected("writer", quiet(true));
    Topic<int>(reader, "n").subscribe([&](int n) { CHECK(n == received++); });
    reader.subscribe("never", [](ReceivedMessage*) { CHECK(false); });
    int rounds = 0, sent = 0;
    std::cin >> rounds;
    std::cin.get();
    while (rounds-- > 0) {
        askTest("stop");
        SOON(!writer.isConnected() && !reader.isConnected());
        writer.cancelRequest(writer.publishRequest("never", {}));
        for (int n = 0; n < 500; ++n) Topic<int>(writer, "n").publish(sent++);
        THROWS(TimedOut, writer.flush(0.01));
        askTest("start");
        rounds > 0 ? writer.flush() : writer.disconnect();
        SOON(received == sent);
    }
}

// The test confirms the first message, hangs up on the second, and expects only the third again.
SCENARIO(the_program_is_told_what_died_with_the_socket) {
    for (const bool hasCallback : {true, false}) {
        std::atomic<int> told{0};
        Options options = quiet(true);
        if (hasCallback) {
            options.onUnconfirmed = [&](const std::vector<UnconfirmedMessage>& messages) {
                CHECK(messages.size() == 1 && messages[0].topic == "second");
                CHECK(messages[0].payload == Bytes{2} && messages[0].priority &&
                      messages[0].timeout == 9);
                ++told;
            };
        }
        auto client = connected("client", options);
        client.publishMessage("first", {1});
        client.flush();
        client.publishMessage("second", {2}, true, 9);
        SOON(!client.isConnected());
        client.publishMessage("third", {3});
        askTest("queued");
        if (!hasCallback) CHECK(says(caught<Disconnected>([&] { client.flush(); }), "'second'"));
        client.disconnect();
        CHECK(told == hasCallback);
    }
}

SCENARIO(the_outbox_holds_what_was_not_written) {
    using detail::Publication;
    for (const Bulking bulking : {Bulking::Off, Bulking::Adaptive}) {
        detail::Outbox outbox(bulking, true);
        const auto add = [&](const char* topic, Publication kind, std::uint16_t id = 0) {
            wire::Publish packet;
            packet.topic = topic;
            packet.request = kind == Publication::Request;
            if (packet.request) packet.packetId = id;
            outbox.addPublish(wire::encode(packet), kind, id, {});
        };
        const auto written = [&] {
            std::string letters;
            for (; outbox.sendable() > 0; outbox.consume(1))
                letters += static_cast<char>(*outbox.next({}).first);
            letters.erase(
                std::remove_if(letters.begin(), letters.end(), [](char c) { return c < 'v'; }),
                letters.end());
            return letters;
        };
        add("v", Publication::Message);
        add("w", Publication::Request, 1);
        add("x", Publication::Message);
        add("y", Publication::Request, 2);
        outbox.next({});
        outbox.consume(3);
        const auto inDoubt = outbox.interrupt();
        CHECK(inDoubt.size() == 1 && inDoubt[0].topic == "v");
        add("z", Publication::Request, 3);
        outbox.withdraw(2);
        CHECK(written().empty() && outbox.interrupt().empty());
        outbox.resume({});
        CHECK(written() == "w");
        outbox.release({});
        CHECK(written() == "xz" && outbox.unconfirmed() == 1 && outbox.size() == 0);
    }
}

SCENARIO(copies_of_unconfirmed_messages_are_bounded) {
    detail::Outbox outbox(Bulking::Adaptive, true);
    for (int n = 0; n < 66; ++n) {
        CHECK(!outbox.keepsTooMuch());
        outbox.addPublish(Bytes(1 << 20), detail::Publication::Message, 0, {});
        outbox.consume(outbox.next({}).second);
    }
    CHECK(outbox.keepsTooMuch());
    outbox.confirm(1);
    CHECK(!outbox.keepsTooMuch() && outbox.unconfirmed() == 65);
}

SCENARIO(only_a_backlog_that_shrinks_is_progress) {
    const detail::Time start = detail::Time() + 1h;
    detail::Progress frozen, slow;
    for (unsigned n = 1; n <= 40; ++n) {
        frozen.sample(start + n * 250ms, 1000 * (n - 1), 1000 * n);
        slow.sample(start + n * 250ms, 1000 * std::min(n, 20u), 4'000'000);
    }
    CHECK(frozen.deadline(start) == start + 5s && slow.deadline(start) == start + 10s);
    frozen.ponged(start + 3s);
    CHECK(frozen.deadline(start) == start + 8s && frozen.ackDeadline(start) == start + 5s);
    CHECK(detail::redialPause(0s, 0) == 50ms && detail::redialPause(1h, 1) == 1s);
    CHECK(detail::holdTime(1s) == 1500ms && detail::holdTime(1h) == 3s);
}

// The SUBACK and every PINGRESP wait behind one message, which takes the test 7 s to send.
SCENARIO(a_slow_download_is_alive) {
    std::atomic<bool> arrived{false};
    TBusClient client("client", host, port);
    client.connectToBroker(true, 1);
    client.subscribe("large", [&](ReceivedMessage*) { arrived = true; });
    SOON(arrived.load());
    client.flush();
}

// The test takes 7 s to read the first message, and answers nothing before.
SCENARIO(a_slow_upload_is_alive) {
    Options options;
    options.maxUnsentBytes = 1000;
    TBusClient client("client", host, port, options);
    client.connectToBroker(true, 1);
    client.publishMessage("large", Bytes(2'100'000));
    client.publishMessage("small", {});
    client.subscribe("a", echo);
    client.disconnect();
}

// The test stops the process for 6 s, while it waits for a SUBACK and a PINGRESP.
SCENARIO(a_frozen_client_blames_nobody) {
    TBusClient client("client", host, port);
    client.connectToBroker(true, 1);
    client.subscribe("a", echo);
    client.flush();
}
