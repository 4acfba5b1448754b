// Run as: program NAME HOST PORT, with tokens in $ADMIN and $READER.
#include <set>

#include "support.hpp"

Bytes bytes(const std::string& text) { return {text.begin(), text.end()}; }

TBusClient admin(const std::string& id) {
    Options options;
    options.errorReplies = true;
    options.token = std::getenv("ADMIN");
    options.onError = [](const std::exception&) {};
    return connected(id, options);
}

template <class Type>
Type caught(const std::function<void()>& action) {
    try {
        action();
    } catch (const Type& error) {
        return error;
    }
    CHECK(false);
    return Type("");
}

bool says(const std::exception& error, const std::string& words) {
    return std::string(error.what()).find(words) != std::string::npos;
}

SCENARIO(shared) {
    auto one = admin("one"), two = admin("two"), caller = admin("caller");
    one.subscribe("$share/g/work/#", [](auto* message) { message->setResponse({1}); });
    two.subscribe("$share/g/work/#", [](auto* message) { message->setResponse({2}); });
    std::set<Bytes> answers;
    for (int count = 0; count < 4; ++count) answers.insert(caller.request("work/a", {}));
    CHECK(answers.size() == 2);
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
    CHECK(!credentials.mayFollow({"localhost", "1"}, {"192.0.2.1", "1"}, false));
    CHECK(!credentials.mayFollow({"[::1]", "1"}, {"127.example", "1"}, false));
    CHECK(credentials.mayFollow({"localhost", "1"}, {"192.0.2.1", "1"}, true));
    CHECK(credentials.mayFollow({"localhost", "1"}, {"127.0.0.2", "1"}, false));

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
