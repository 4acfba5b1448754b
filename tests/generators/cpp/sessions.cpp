// Scenarios for a retcp:// address. The client's id is $ID, and its store is $STORE or the default.
#include <sys/resource.h>

#include <csignal>
#include <filesystem>

#include "support.hpp"

std::optional<std::string> variable(const char* name) {
    const char* value = std::getenv(name);
    return value ? std::optional<std::string>(value) : std::nullopt;
}

const std::string id = variable("ID").value_or("");

Options usual() {
    Options options;
    options.sessionStore = variable("STORE");
    options.cafile = variable("CAFILE");
    options.onConnectionLost = [](const Error&) {};
    options.onError = [](const std::exception&) {};
    return options;
}

std::string text(const Bytes& payload) { return {payload.begin(), payload.end()}; }
void say(const std::string& line) { std::cout << line + "\n" << std::flush; }
void show(ReceivedMessage* message) { say(text(message->getPayload())); }

// Publishes on $TOPIC the numbers below each that it reads.
SCENARIO(publisher) {
    Options options = usual();
    options.connectRetry = 60;
    auto client = connected(id, options);
    for (std::uint64_t end = 0; std::cin >> end;) {
        for (auto number = client.published(); number < end; ++number) {
            client.publishMessage(*variable("TOPIC"), bytes(std::to_string(number)));
        }
    }
    client.disconnect();
}

// Prints the messages on $TOPIC until its input ends, and keeps the session.
SCENARIO(subscriber) {
    Options options = usual();
    options.connectRetry = 60;
    options.handlerAttempts = 100;
    auto client = connected(id, options);
    client.subscribe(*variable("TOPIC"), show);
    say("subscribed");
    std::cin.get();
}

// Prints what connecting throws.
SCENARIO(connecting) {
    Options options = usual();
    if (const auto seconds = variable("VALIDITY")) {
        options.sessionValidity = static_cast<std::uint32_t>(std::stoi(*seconds));
        options.connectRetry = 60;
    }
    try {
        connected(id, options).disconnect();
        say("connected");
    } catch (const StoreError& error) {
        say(std::string("StoreError: ") + error.what());
    } catch (const Error& error) {
        say(error.what());
    }
}

SCENARIO(a_session_is_kept_or_ended) {
    auto sender = connected(id + "-sender", usual());
    TBusClient client(id, host, port, usual());
    std::atomic<int> got{0};
    const auto count = [&](ReceivedMessage* message) { CHECK(message->getPayload()[0] == ++got); };
    client.connectToBroker();
    CHECK(says(caught<StoreError>([] { connected(id, usual()); }), "it is in use"));
    client.subscribe(id, count);
    client.disconnect(KeepSession::Yes);
    sender.publishMessage(id, {1});
    sender.flush();
    client.connectToBroker();
    client.flush();
    client.disconnect();  // the message has arrived, and stays in the file
    sender.publishMessage(id, {9});
    sender.flush();
    CHECK(got == 0 && sender.published() == 2);
    client.connectToBroker();
    client.subscribe(id, count);
    client.publishMessage(id, {2});
    client.drain();
    CHECK(got == 2);
    sender.disconnect();
    CHECK(std::filesystem::is_empty(*variable("XDG_STATE_HOME") + "/tbus"));
}

SCENARIO(a_failing_handler_is_retried_and_its_message_kept) {
    std::vector<std::string> seen;
    std::atomic<bool> isMended{false};
    Options options = usual();
    options.handlerAttempts = 3;
    auto client = connected(id, options);
    const auto handle = [&](ReceivedMessage* message) {
        const std::string& word = seen.emplace_back(text(message->getPayload()));
        if (word == "bad" && !isMended) throw std::runtime_error("not yet \xff");
        if (word == "hopeless") throw HandlerFailed("never");
    };
    client.subscribe(id, handle);
    for (const char* word : {"bad", "hopeless", "good"}) client.publishMessage(id, bytes(word));
    client.drain();
    CHECK(seen == std::vector<std::string>{"bad", "bad", "bad", "hopeless", "good"});
    const auto failed = client.failedMessages();
    CHECK(failed.size() == 2 && failed[0].reason == "not yet " && failed[1].filter == id);
    THROWS(InvalidArgument, client.discardFailed({7}));
    CHECK(client.discardFailed({}) == 0 && client.replayFailed({failed[0].id}) == 1);
    isMended = true;
    client.connectToBroker();
    client.subscribe(id, handle);
    client.drain();
    CHECK(seen.size() == 6 && seen.back() == "bad" && client.failedMessages().size() == 1);
}

// Prints the messages on its id until "last". It is killed by the one that says "poison".
SCENARIO(poisoned) {
    Options options = usual();
    options.handlerAttempts = 2;
    std::atomic<bool> isOver{false};
    auto client = connected(id, options);
    client.subscribe(id, [&](ReceivedMessage* message) {
        show(message);
        if (message->getPayload() == bytes("poison")) std::raise(SIGKILL);
        isOver = message->getPayload() == bytes("last");
    });
    SOON(isOver.load());
    client.disconnect();
    CHECK(says(Error(client.failedMessages().at(0).reason), "the process ended in its handler"));
}

SCENARIO(limits_are_kept_at_the_call) {
    auto client = connected(id, usual());
    CHECK(client.maxPacket() == 2 << 20);
    THROWS(PacketTooLarge, client.publishMessage(id, Bytes(2 << 20)));
    THROWS(InvalidArgument, client.publishMessage("$watch/a", {}));
    THROWS(InvalidArgument, client.publishMessage(std::string(2000, 'a'), {}));
    CHECK(client.published() == 0);
    client.subscribe(id, echo);
    const Bytes large(1'500'000, 7);
    CHECK(client.request(id, large) == large);
    client.disconnect();
}

// The test cuts the link while the handler has the request.
SCENARIO(a_request_outlives_its_link) {
    std::atomic<int> lost{0}, restored{0}, handled{0};
    Options options = usual();
    options.errorReplies = true;
    options.sessionStore = ":memory:";
    options.onConnectionLost = [&](const Error&) { ++lost; };
    options.onReconnected = [&] { ++restored; };
    auto client = connected(id, options);
    client.subscribe("$share/group/" + id, [&](ReceivedMessage* message) {
        if (++handled > 1) throw HandlerFailed("only once");
        askTest("cut");
        echo(message);
    });
    CHECK(client.request(id, {1}, false, 60) == Bytes{1});
    CHECK(caught<HandlerFailed>([&] { client.request(id, {}); }).reasonString() == "only once");
    SOON(restored == 1);
    client.disconnect();
    CHECK(lost == 1 && handled == 2 && client.failedMessages().empty());
}

// The broker is killed, and comes back without its store.
SCENARIO(a_lost_session_keeps_what_was_not_acknowledged) {
    Options options = usual();
    options.maxUnsentBytes = 1000;
    auto client = connected(id, options);
    askTest("kill");
    auto publishing = std::async(std::launch::async, [&] {
        for (;;) client.publishMessage(id, Bytes(600));
    });
    SOON(client.published() == 2);
    askTest("start");
    THROWS(SessionLost, publishing.get());
    THROWS(SessionLost, client.flush());
    CHECK(client.published() == 2 && client.failedMessages().size() == 2);
    std::atomic<int> got{0};
    client.connectToBroker();
    client.subscribe(id, [&](ReceivedMessage*) { ++got; });
    CHECK(client.replayFailed() == 2);
    client.drain();
    CHECK(got == 2 && client.failedMessages().empty());
}

// The broker is killed before the session has ended, and comes back.
SCENARIO(the_next_connection_finishes_a_session) {
    auto client = connected(id, usual());
    client.subscribe("old", echo);
    askTest("kill");
    client.publishMessage(id, bytes("last words"), false, 600);
    CHECK(says(caught<TimedOut>([&] { client.disconnect(); }), "the next connection"));
    askTest("start");
    client.connectToBroker();
    client.subscribe(id, show);
    client.drain();
}

SCENARIO(a_full_disk_loses_nothing_that_was_taken) {
    std::signal(SIGXFSZ, SIG_IGN);
    auto client = connected(id, usual());
    rlimit size{500'000, RLIM_INFINITY};
    CHECK(setrlimit(RLIMIT_FSIZE, &size) == 0);
    unsigned taken = 0;
    THROWS(StoreError, for (;; ++taken) client.publishMessage(id, Bytes(1000), false, 600));
    SOON(!client.isConnected());
    try {
        client.disconnect();
    } catch (const StoreError&) {
        // Unless the client's own thread met the fault first, and the publish has reported that.
    }
    size.rlim_cur = RLIM_INFINITY;
    CHECK(setrlimit(RLIMIT_FSIZE, &size) == 0);
    std::atomic<unsigned> got{0};
    client.connectToBroker();
    client.subscribe(id, [&](ReceivedMessage*) { ++got; });
    client.drain();
    CHECK(taken > 0 && got == taken);
}

// The test publishes 400 messages of 10,000 bytes while no handler takes them.
SCENARIO(the_inbox_is_bounded) {
    Options options = usual();
    options.maxUnhandledBytes = 100'000;
    connected(id, options).subscribe(id, echo);
    askTest("publish");
    for (int run = 0; run < 2; ++run) {
        auto client = connected(id, options);
        client.publishMessage("other", {});
        client.flush();
    }
    CHECK(std::filesystem::file_size(*options.sessionStore) < 2'000'000);
    std::atomic<int> got{0};
    auto client = connected(id, options);
    client.subscribe(id, [&](ReceivedMessage* message) {
        CHECK(std::stoi(text(message->getPayload())) == got++);
    });
    SOON(got == 400);
    client.disconnect();
}

// $SHORT_TOKEN expires soon, and $LONG_TOKEN does not. Neither may publish on "secret".
SCENARIO(a_session_outlives_its_token_and_a_refusal) {
    std::atomic<int> asked{0}, restored{0};
    Options options = usual();
    options.tokenSource = [&] { return *variable(asked++ < 3 ? "SHORT_TOKEN" : "LONG_TOKEN"); };
    options.onReconnected = [&] { ++restored; };
    auto client = connected(id, options);
    client.subscribe("open", echo);
    client.publishMessage("secret", {1});
    CHECK(caught<Refused>([&] { client.flush(); }).reason() == 135u);
    THROWS(Refused, client.request("secret", {}));
    CHECK(client.failedMessages().size() == 1 && !client.failedMessages()[0].filter);
    SOON(restored == 1);
    CHECK(asked == 4 && client.request("open", {2}) == Bytes{2});
    client.disconnect();
}

int main(int, char** argv) {
    host = argv[2];
    port = std::atoi(argv[3]);
    scenarios.at(argv[1])();
}
