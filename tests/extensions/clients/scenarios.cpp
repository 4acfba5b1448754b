// Run as: program NAME HOST PORT, with tokens in $ADMIN and $READER.
#include <set>

#include "support.hpp"

TBusClient admin(const std::string& id) {
    Options options;
    options.errorReplies = true;
    options.token = std::getenv("ADMIN");
    options.onError = [](const std::exception&) {};
    return connected(id, options);
}

SCENARIO(shared) {
    auto one = admin("one"), two = admin("two"), caller = admin("caller");
    one.subscribe("$share/g/work/#", [](auto* message) { message->setResponse({1}); });
    two.subscribe("$share/g/work/#", [](auto* message) { message->setResponse({2}); });
    std::set<Bytes> answers;
    for (int count = 0; count < 4; ++count) answers.insert(caller.request("work/a", {}));
    CHECK(answers.size() == 2);
}

// A member leaves with most of its jobs still queued.
void retire(const std::function<void(std::optional<TBusClient>&)>& leave) {
    std::atomic<int> done{0}, results{0};
    std::atomic<bool> leaving{false};
    std::optional<TBusClient> member = admin("leaver");
    auto stayer = admin("stayer"), boss = admin("boss");
    TBusClient& own = *member;
    boss.subscribe("results", [&](auto*) { ++results; });
    member->subscribe("$share/r/chores/#", [&](auto*) {
        SOON(leaving.load());
        std::this_thread::sleep_for(25ms);  // in all, longer than disconnecting waits for others
        own.publishMessage("results", {});
        ++done;
    });
    stayer.subscribe("$share/r/chores/#", [&](auto*) { ++done, ++results; });
    for (int n = 0; n < 100; ++n) boss.publishMessage("chores/a", {});
    boss.flush();
    leaving = true;
    leave(member);
    SOON(done == 100 && results == 100);
}

SCENARIO(retiring) {
    retire([](auto& member) { member->unsubscribe("$share/r/chores/#"); });
    retire([](auto& member) { member->disconnect(); });
    retire([](auto& member) { member->drain(); });
    retire([](auto& member) { member.reset(); });
}

SCENARIO(retiring_from_the_handler) {
    for (const bool disconnects : {false, true}) {
        std::atomic<int> done{0};
        std::atomic<bool> sent{false};
        auto member = admin("quitter"), boss = admin("boss");
        member.subscribe("$share/q/tasks", [&](auto*) {
            SOON(sent.load());
            if (done++ == 0)
                disconnects ? member.disconnect() : member.unsubscribe("$share/q/tasks");
        });
        for (int n = 0; n < 50; ++n) boss.publishMessage("tasks", {});
        boss.flush();
        sent = true;
        SOON(done == 50);
    }
}

SCENARIO(labels) {
    std::atomic<int> first{0}, second{0}, plain{0};
    auto one = admin("one"), two = admin("two"), boss = admin("boss");
    one.subscribe("jobs/#", [&](auto* it) { plain += it->getTopic() == "jobs/a"; });
    one.subscribe("$share/a;%/jobs/#", [&](auto* it) { first += it->getTopic() == "jobs/a"; });
    two.subscribe("$share/a;%/jobs/#", [&](auto*) { ++second; });
    for (int n = 0; n < 100; ++n) boss.publishMessage("jobs/a", {});
    boss.flush();
    one.drain();
    two.drain();
    CHECK(plain == 100 && first == 50 && second == 50);
}

SCENARIO(typed_operators) {
    std::atomic<int> narrow{0}, wide{0}, refusals{0};
    Options options;
    options.token = std::getenv("ADMIN");
    options.onError = [&](const std::exception& error) { refusals += says(error, "no result: "); };
    auto client = connected("typed", options);
    Topic<double>(client, "$SUM/k/+").subscribe([&](double sum) {
        narrow = static_cast<int>(sum);
    });
    Topic<double>(client, "$SUM/k/#").subscribe([&](double sum) { wide = static_cast<int>(sum); });
    Topic<int>(client, "k/a").publish(1);
    Topic<double>(client, "k/a/b").publish(20);
    SOON(wide == 21 && narrow != 0);
    client.publishMessage("k/a/b", bytes("1,000"));
    SOON(refusals > 0);
    client.drain();
    CHECK(narrow == 1);
}

// Calls the services that the test offers, and serves the same until it is told to stop.
template <class Value>
void crossBothWays(TBusClient& client, const std::string& name, const Value& value) {
    CHECK(Service<Value, Value>(client, "python/" + name).call(value, false, 20) == value);
    Service<Value, Value>(client, "cpp/" + name).serve([value](Value given) {
        CHECK(given == value);
        return given;
    });
}

SCENARIO(with_python) {
    Options options;
    options.onError = [](const std::exception&) {};
    options.errorReplies = true;
    options.token = std::getenv("ADMIN");
    auto client = connected("cpp", options);
    crossBothWays(client, "int", -21);
    crossBothWays(client, "float", 2.0);
    crossBothWays(client, "bool", true);
    crossBothWays<std::string>(client, "str", "33 letters, \"quoted\" \u00e9 \U0001F600 and more.");
    crossBothWays<std::map<int, std::vector<std::optional<double>>>>(client, "nested",
                                                                     {{7, {0.1, {}}}});
    THROWS(HandlerFailed, Service<std::string, int>(client, "python/int").call("21", false, 20));
    THROWS(InvalidPayload, Service<int, std::string>(client, "python/int").call(21, false, 20));
    askTest("serving");
}

SCENARIO(operators) {
    std::atomic<int> sums{0}, strays{0};
    auto client = admin("computer");
    client.subscribe("#", [&](auto* message) { strays += message->getTopic()[0] == '$'; });
    client.subscribe("$SUM/temp/+", [&](auto* sum) { sums += sum->getPayload() == bytes("3.5"); });
    client.publishMessage("temp/a", bytes("1,5"));
    client.publishMessage("temp/b", bytes("2"));
    SOON(sums == 1);
    CHECK(says(caught<Refused>([&] { client.subscribe("$GT;warm/t", echo); }), "needs a number"));
    CHECK(strays == 0);
}

SCENARIO(errors) {
    auto server = admin("server"), caller = admin("asker");
    server.subscribe("accident", [](auto*) { throw std::out_of_range("secret"); });
    server.subscribe("deliberate", [](auto*) { throw HandlerFailed("not today\xff"); });
    server.subscribe("passed-on", [&](auto*) { server.request("deliberate", {}); });
    const auto reason = [&](const char* topic) {
        return caught<HandlerFailed>([&] { caller.request(topic, {}, false, 20); }).reasonString();
    };
    CHECK(reason("accident") == "std::out_of_range");
    CHECK(reason("deliberate") == "not today");
    CHECK(reason("passed-on") == "tbus::HandlerFailed");
    THROWS(NoResponder, caller.requestAsync("nobody", {}, false, 20, Store::No).get());
    Service<int, int>(server, "typed").serve([](int n) { return n; });
    CHECK(reason("typed") == "tbus::InvalidPayload");

    // A failure is reported only if no handler answers.
    server.subscribe("either/a", [](auto*) { throw HandlerFailed("exact"); });
    server.subscribe("either/#", [](auto*) { throw HandlerFailed("wide"); });
    CHECK(reason("either/a") == "exact");
    server.subscribe("either/#", [](auto* it) { it->setResponse({1}); });
    CHECK(caller.request("either/a", {}, false, 20) == Bytes{1});

    // Neither a listener nor a watcher counts as a responder, until one that can answer takes over.
    Topic<Bytes>(server, "heard").subscribe([](Bytes) {});
    server.watch("heard", echo);
    THROWS(NoResponder, caller.request("heard", {}, false, 20, Store::No));
    server.subscribe("heard", echo);
    CHECK(caller.request("heard", {2}, false, 20, Store::No) == Bytes{2});

    server.subscribe("leave", [&](auto*) { server.disconnect(); });
    THROWS(ResponderGone, caller.request("leave", {}, false, 20));
}

SCENARIO(auth) {
    CHECK(caught<Refused>([] { connected("nameless"); }).reason() == 134u);
    CHECK(admin("curious").capabilities(20).size() == 4);

    std::atomic<int> asked{0}, refusals{0};
    Options options;
    options.reconnect = true;
    options.tokenSource = [&] { return ++asked == 1 ? std::getenv("READER") : "forged"; };
    options.onConnectionLost = [](const Error& error) { CHECK(says(error, "NotAuthorized")); };
    options.onError = [&](const std::exception& error) { refusals += says(error, "BadToken"); };
    auto reader = connected("reader", options);
    CHECK(says(caught<Refused>([&] { reader.subscribe("secrets", echo); }), "NotAuthorized"));
    reader.publishMessage("news/fake", {});
    SOON(refusals == 1);
    CHECK(says(caught<Refused>([&] { reader.publishMessage("news/fake", {}); }), "BadToken"));
    CHECK(asked == 2);

    options.tokenSource = []() -> std::string { throw std::runtime_error("secret"); };
    CHECK(!says(caught<Disconnected>([&] { connected("unlucky", options); }), "secret"));
}

SCENARIO(plain_broker) {
    Options options;
    options.errorReplies = true;
    options.onError = [](const std::exception&) {};
    auto server = connected("server", options), caller = connected("caller", options);
    server.subscribe("first", [](auto* it) { it->setResponse({it->getPayload().at(0)}); });
    auto failing = caller.requestAsync("first", {}, false, 1);
    CHECK(caller.capabilities().empty());
    THROWS(TimedOut, failing.get());
    CHECK(caller.request("first", {4, 5}) == Bytes{4});
}

SCENARIO(without_io) {
    Options options;
    options.token = "a.b.c";
    const detail::Credentials credentials(options);
    CHECK(credentials.redact("not a.b.c!") == "not [token]!");

    for (const auto& [address, isOwn] : std::map<std::string, bool>{
             {"127.0.0.2", true}, {"::1", true}, {"::ffff:127.0.0.1", true}, {"localhost.", true},
             {"192.0.2.1", false}, {"::ffff:192.0.2.127", false}, {"2001:db8::1", false}}) {
        const detail::Address peer = detail::resolve({address, "1"}).at(0);  // nothing is dialed
        CHECK(credentials.maySend(peer, false) == isOwn && credentials.maySend(peer, true));
        CHECK(detail::Credentials(Options()).maySend(peer, false));
        Options trusting = options;
        trusting.allowPlainToken = true;
        CHECK(detail::Credentials(trusting).maySend(peer, false));
    }

    const auto listed =
        detail::listedCapabilities(R"({"extensions": {"a": {"b": ["}\""]}, "c": 1}})");
    CHECK(listed == decltype(listed){{"a", R"({"b": ["}\""]})"}, {"c", "1"}});
    for (const char* junk : {"", "[]", "{", "{:}", R"({"extensions": 1})", "{\"\\"}) {
        CHECK(detail::listedCapabilities(junk).empty());
    }

    detail::ErrorReplies replies;
    const Bytes report = detail::ErrorReplies::report("me", 7, {"why"});
    THROWS(MalformedPacket, replies.decode(report.data(), report.size()));
    replies.optIn(1);
    wire::Publish yes;
    yes.topic = "$SYS/errors";
    CHECK(replies.takeConfirmation(yes));
    Bytes bulk = wire::encode(wire::Bulk());
    bulk.back() = static_cast<unsigned char>(report.size());
    bulk.insert(bulk.end(), report.begin(), report.end());
    const auto inner = std::get<wire::Bulk>(replies.decode(bulk.data(), bulk.size())).packets.at(0);
    const auto failure = replies.failureOf(std::get<wire::Reqack>(inner), "t");
    CHECK(caught<HandlerFailed>(failure).reasonString() == "why");
}

// For each filter and topic on standard input, whether an extension routes one to the other.
SCENARIO(matching) {
    for (std::string filter, topic; std::cin >> filter >> topic;) {
        std::cout << detail::extendedFilterMatches(filter, topic);
    }
}

int main(int, char** argv) {
    host = argv[2];
    port = std::atoi(argv[3]);
    scenarios.at(argv[1])();
}
