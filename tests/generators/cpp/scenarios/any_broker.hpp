// What must work on every broker that breaks no MUST.
#include "support.hpp"

SCENARIO(threads_share_a_client) {
    auto server = connected("server"), caller = connected("caller");
    Service<int, std::string>(server, "spell").serve([](int n) { return std::to_string(n); });
    const Service<int, std::string> spell(caller, "spell");
    std::vector<std::thread> threads;
    for (int first = 0; first < 80; first += 10) {
        threads.emplace_back([&spell, first] {
            for (int n = first; n < first + 10; ++n) {
                auto later = spell.callAsync(-n, true, 30);
                CHECK(spell.call(n, false, 30) == std::to_string(n));
                CHECK(later.get() == std::to_string(-n));
            }
        });
    }
    for (auto& thread : threads) thread.join();
}

SCENARIO(disconnect_sends_what_is_queued) {
    std::atomic<int> count{0};
    auto reader = connected("reader"), writer = connected("writer");
    Topic<int>(reader, "n").subscribe([&](int n) { CHECK(n == count++); });
    for (int n = 0; n < 2000; ++n) Topic<int>(writer, "n").publish(n);
    writer.disconnect(wire::DisconnectReason::UnspecifiedError, "done");
    SOON(count == 2000);
    THROWS(Disconnected, writer.publishMessage("n", {}));
}

SCENARIO(overlapping_filters_give_one_response) {
    std::atomic<int> wide{0}, narrow{0};
    auto server = connected("server"), caller = connected("caller");
    server.subscribe("a/#",
                     [&](ReceivedMessage* message) { wide += message->isRequest() ? 10 : 1; });
    server.subscribe("a/b", [&](ReceivedMessage* message) { ++narrow, echo(message); });
    caller.publishMessage("a/b", {});
    SOON(wide > 0 && narrow > 0);
    CHECK(caller.request("a/b", {7}) == Bytes{7});
    SOON(wide > 10);
    THROWS(Refused, server.subscribe("a/#/b", echo));
    THROWS(Refused, server.unsubscribe("a/#/b"));
}

SCENARIO(stored_messages_reach_a_new_handler) {
    std::atomic<int> count{0};
    auto reader = connected("reader"), writer = connected("writer");
    reader.subscribe("marker", echo);
    for (int n = 0; n < 3; ++n) writer.publishMessage("stored", {}, false, 60);
    writer.request("marker", {});
    reader.subscribe("stored", [&](ReceivedMessage*) { ++count; });
    SOON(count == 3);
}

SCENARIO(slow_and_throwing_handlers_harm_nothing) {
    std::atomic<int> errors{0}, stage{0};
    Options options;
    options.onError = [&](const std::exception&) { ++errors; };
    auto server = connected("server", options), caller = connected("caller");
    server.subscribe("throws", [](ReceivedMessage*) { throw 1; });
    server.subscribe("quick", echo);
    server.subscribe("slow", [&](ReceivedMessage* message) {
        stage = 1;
        SOON(message->isCanceled());
        stage = 2;
    });
    auto slow = caller.requestAsync("slow", {}, false, 60);
    SOON(stage == 1);
    caller.publishMessage("throws", {});
    THROWS(TimedOut, caller.request("throws", {}, false, 1));
    CHECK(caller.request("quick", {1}) == Bytes{1});
    caller.cancelRequest(slow.packetId());
    THROWS(RequestCanceled, slow.get());
    SOON(stage == 2 && errors == 2);
}

SCENARIO(a_handler_can_use_and_destroy_its_client) {
    std::atomic<bool> done{false};
    auto other = connected("other");
    auto client = std::make_unique<TBusClient>(connected("client"));
    other.subscribe("echo", echo);
    client->subscribe("go", [&](ReceivedMessage*) {
        client->publishMessage("anywhere", {});
        CHECK(client->request("echo", {1}) == Bytes{1});
        client->subscribe("more", echo);
        client->unsubscribe("go");
        client->disconnect();
        client.reset();
        done = true;
    });
    other.publishMessage("go", {});
    SOON(done.load());
}
