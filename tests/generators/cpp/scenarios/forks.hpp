// A client that is connected when its process forks.
#include <sys/wait.h>

#include "support.hpp"

// Not exit(), at which the sanitizer would miss the parent's threads.
inline void inChild(const std::function<void()>& action) {
    const pid_t child = fork();
    if (child == 0) action(), std::_Exit(0);
    int status = -1;
    CHECK(waitpid(child, &status, 0) == child && status == 0);
}

SCENARIO(a_child_gets_errors_and_disturbs_nothing) {
    std::atomic<int> count{0};
    auto client = std::make_unique<TBusClient>(connected("parent"));
    TBusClient unused("unused", host, port);
    auto finished = connected("finished");
    finished.disconnect();
    client->subscribe("echo", echo);
    client->subscribe("count", [&](ReceivedMessage*) { ++count; });
    client->subscribe("forks", [&](ReceivedMessage* message) {
        const pid_t child = fork();
        if (child != 0) waitpid(child, nullptr, 0);
        message->setResponse({child != 0});
    });
    auto pending = client->requestAsync("later", {3}, false, 60);
    inChild([&] {
        CHECK(says(caught<Disconnected>([&] { client->request("echo", {}); }), "fork()"));
        THROWS(Disconnected, client->publishMessage("count", {}));
        THROWS(Disconnected, client->subscribe("a", echo));
        THROWS(Disconnected, client->connectToBroker());
        THROWS(Disconnected, client->flush());
        THROWS(Disconnected, pending.get());
        CHECK(!client->isConnected());
        client->disconnect();
        client.reset();
        for (TBusClient* idle : {&unused, &finished}) {
            idle->connectToBroker();
            CHECK(idle->request("echo", {1}, false, 30) == Bytes{1});
            idle->disconnect();
        }
    });
    CHECK(client->request("forks", {}, false, 30) == Bytes{1});
    for (int n = 0; n < 100; ++n) client->publishMessage("count", {});
    client->subscribe("later", echo);
    CHECK(pending.get() == Bytes{3});
    SOON(count == 100);
}

SCENARIO(a_child_does_not_keep_a_dead_parent_connected) {
    int lifeline[2];
    CHECK(pipe(lifeline) == 0);
    inChild([&] {
        auto client = connected("parent");
        if (fork() != 0) std::_Exit(0);
        close(lifeline[1]);
        char none;
        std::_Exit(static_cast<int>(read(lifeline[0], &none, 1)));  // when the scenario ends
    });
    SOON(!throws<Refused>([] { connected("parent"); }));
}
