// Which handlers run, and whose answer counts. For the reference broker.
#include "support.hpp"

inline Handler answering(unsigned char answer, std::chrono::milliseconds delay = 0ms) {
    return [=](ReceivedMessage* message) {
        std::this_thread::sleep_for(delay);
        message->setResponse({answer});
    };
}

SCENARIO(a_handler_without_a_response_answers_nothing) {
    std::atomic<int> seen{0};
    auto server = connected("server"), logger = connected("logger"), caller = connected("caller");
    logger.subscribe("#", [&](ReceivedMessage* message) { seen += message->isRequest(); });
    server.subscribe("slow", answering(7, 2ms));
    server.subscribe("empty", [](ReceivedMessage* message) { message->setResponse({}); });
    for (int n = 0; n < 50; ++n) CHECK(caller.request("slow", {}, false, 30) == Bytes{7});
    CHECK(caller.request("empty", {1}, false, 30).empty());
    SOON(seen == 51);
}

SCENARIO(the_most_specific_answer_counts) {
    Options options;
    options.onError = [](const std::exception&) {};
    auto server = connected("server", options), caller = connected("caller");
    server.subscribe("#", answering(0));
    server.subscribe("x/#", answering(1, 20ms));
    server.subscribe("x/y/#", answering(2, 40ms));
    server.subscribe("x/y", answering(3, 100ms));
    server.subscribe("x/silent", [](ReceivedMessage*) { std::this_thread::sleep_for(50ms); });
    server.subscribe("x/throws", [](ReceivedMessage*) { throw 1; });
    Topic<Bytes>(server, "x/heard").subscribe([](Bytes) {});
    const auto answer = [&](const char* topic) {
        return caller.request(topic, {}, false, 30).at(0);
    };
    CHECK(answer("x/y") == 3 && answer("x/y/z") == 2 && answer("x/z") == 1 && answer("z") == 0);
    CHECK(answer("x/silent") == 1 && answer("x/throws") == 1 && answer("x/heard") == 1);

    // The wildcard's handler is busy with the outer request when its turn comes.
    server.subscribe("x/#", [&](ReceivedMessage* it) {
        it->setResponse(it->getTopic() == "x/outer" ? server.request("x/silent", {}) : Bytes{4});
    });
    CHECK(answer("x/outer") == 4);
}

SCENARIO(watchers_and_listeners_take_no_request_away) {
    std::atomic<int> requests{0}, messages{0}, heard{0}, strays{0};
    auto observer = connected("observer"), caller = connected("caller");
    observer.watch("w/#", [&](ReceivedMessage* message) {
        CHECK(message->getTopic() == "w/a");
        ++(message->isRequest() ? requests : messages);
        message->setResponse({9});
    });
    Topic<int>(observer, "w/a").subscribe([&](int n) { heard += n; });
    observer.subscribe("$watch/other", [&](ReceivedMessage*) { ++strays; });
    auto later = caller.requestAsync("w/a", bytes("1"), false, 30);
    caller.publishMessage("w/a", bytes("2"));
    SOON(requests == 1 && messages == 1 && heard == 3);
    caller.subscribe("w/a", echo);  // the request was stored
    CHECK(later.get() == bytes("1"));
    observer.unsubscribe("$watch/w/#");
    caller.publishMessage("w/a", bytes("4"));
    SOON(heard == 7);
    CHECK(messages == 1 && strays == 0);
}

SCENARIO(drain_finishes_what_has_arrived) {
    std::atomic<int> done{0};
    std::atomic<bool> released{false};
    auto worker = connected("worker"), caller = connected("caller");
    caller.subscribe("helper", answering(5, 100ms));
    worker.subscribe("work", [&](ReceivedMessage* message) {
        SOON(released.load());
        if (done++ == 0) THROWS(InvalidArgument, worker.drain());
        echo(message);
    });
    for (int n = 0; n < 99; ++n) caller.publishMessage("work", {});
    auto last = caller.requestAsync("work", {1}, false, 60);
    caller.flush();
    THROWS(TimedOut, worker.drain(0.1));
    CHECK(worker.isConnected());
    auto own = worker.requestAsync("helper", {}, false, 60);
    released = true;
    worker.drain();
    CHECK(done == 100 && !worker.isConnected() && last.get() == Bytes{1} && own.get() == Bytes{5});
}

SCENARIO(a_handler_is_answered_behind_its_own_backlog) {
    std::atomic<int> done{0};
    std::atomic<bool> sent{false};
    Options options;
    options.maxUnhandledBytes = 1000;
    auto client = connected("client", options), writer = connected("writer");
    client.subscribe("bulk", [&](ReceivedMessage*) {
        SOON(sent.load());
        if (done == 0) client.subscribe("more", echo), client.flush();
        ++done;
    });
    for (int n = 0; n < 30; ++n) writer.publishMessage("bulk", Bytes(10000));
    writer.flush();
    sent = true;
    SOON(done == 30);
}

SCENARIO(labels_and_ranks_choose_the_handlers) {
    detail::Subscriptions all;
    std::map<const detail::Subscription*, std::string> names;
    for (const char* filter : {"#", "j/#", "j/a", "$share/g/j/a", "$share/;%/j/#", "$SUM/k/#",
                               "$SUM/k/+", "$watch/#", "$watch/$SYS/a"}) {
        all[filter] = std::make_shared<detail::Subscription>(filter, echo, detail::Role::Answering);
        names[all[filter].get()] = filter;
    }
    const auto takers = [&](std::string topic) {
        const auto label = detail::takeLabel(topic);
        std::string list;
        for (const auto& each : matching(all, topic, label, true, true))
            list += names[each.get()] + " ";
        return list;
    };
    CHECK(takers("j/a") == "j/a $share/g/j/a j/# $share/;%/j/# # ");
    CHECK(takers("$for//j/a") == "j/a j/# # ");
    CHECK(takers("$for/$share%2F%3B%25%2Fj%2F%23/j/a") == "j/a j/# $share/;%/j/# # ");
    CHECK(takers("$for/;$share%2Fg%2Fj%2Fa/j/a") == "$share/g/j/a ");
    CHECK(takers("$for/$SUM%2Fk%2F+/$SUM/k/$A") == "$SUM/k/+ ");
    CHECK(takers("$for/ended;%2;%/$SUM/k/$A").empty() && takers("$AVG/k/$A").empty());
    CHECK(takers("$watch/j/a") == "$watch/# " && takers("$watch/$SYS/a") == "$watch/$SYS/a ");
}

SCENARIO(a_broker_that_cannot_watch_is_named) {
    auto client = connected("client");
    CHECK(says(caught<Refused>([&] { client.watch("#", echo); }), "does not offer watching"));
    THROWS(Refused, client.unsubscribe("$watch/#"));
}
