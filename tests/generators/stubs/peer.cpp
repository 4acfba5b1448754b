// `peer PORT ROLE`. The example is built in as the role `example`, which saves a compilation.
#define main example
#include "heating.cpp"
#undef main

#include <sstream>

#define Time long  // as X11 has it
#include <awkward_stubs/stubs.hpp>
#undef Time

namespace app = awkward_stubs;

struct Answers : app::Services {
    app::payloads::Stub handleDelete(const app::Time& time, const std::string& self) override {
        if (self == "fail") throw std::runtime_error("no");
        return {static_cast<std::uint8_t>(time.data.size() + self.size()), time.inner.errno_};
    }
    std::uint32_t handleSwap(const std::uint32_t& number, const std::string&) override {
        return number + 1;
    }
    void handleServe() override {}
    app::ImportResponse handleImport(const app::ImportRequest&) override { return {{1, 2}}; }
};

template <class Expected, class Action>
void expect(const char* name, Action action) {
    try {
        action();
        std::cout << "no error" << std::endl;
    } catch (const Expected&) {
        std::cout << name << std::endl;
    }
}

void call(const app::Stub& stub) {
    const app::Time time{{300}, {1, 2, 3}, {7, std::int16_t{-2}}};
    const auto answer = stub.callDelete(time, "é");
    std::cout << +answer.class_ << " " << *answer.errno_ << " " << stub.startSwap(1, "a").get()
              << " " << stub.callImport({}).rest.size() << std::endl;
    stub.callServe();
    expect<tbus::HandlerFailed>("failed", [&] { stub.callDelete(time, "fail"); });
    expect<tbus::InvalidPayload>("malformed", [&] { house::Stub(stub.client()).callAverage({}); });
    for (const char* value : {"a/b", "#"}) {
        expect<tbus::InvalidArgument>("parameter", [&] { stub.publishNorth(1, value); });
    }
    expect<tbus::InvalidArgument>("order", [&] { app::onLogs([](auto...) {}, {}, "x"); });
    expect<tbus::InvalidArgument>("value", [&] { stub.publishFlags({true, 128}, "a", "b"); });
    stub.publishLogs("héj", "now", "a/b");
}

void listen(const app::Stub& stub) {
    const auto print = [](const char* name) {
        return [name](const auto&... values) {
            std::string line = name;
            ((line += " " + (std::ostringstream() << values).str()), ...);
            std::cout << line + "\n" << std::flush;
        };
    };
    const auto north = app::onNorth(print("north"));
    stub.subscribe({north, app::onSouth(print("south")), app::onGate(print("gate"))});
    app::Stub(stub.client()).subscribe({app::onLogs(print("logs"), "now")});
    std::cin.get();
    stub.unsubscribe({north});
    print("unsubscribed")();
    std::cin.get();
}

int main(int argc, char** argv) {
    const std::string role = argv[2];
    if (role == "example") return example(argc, argv);
    Answers answers;
    tbus::Options options;
    options.errorReplies = true;
    if (role == "listen") {
        options.onError = [](const std::exception& error) {
            std::cout << std::string(error.what()) + "\n" << std::flush;
        };
    }
    tbus::TBusClient client("cpp-" + role, "127.0.0.1", std::stoi(argv[1]), options);
    client.connectToBroker();
    const app::Stub stub(client);
    if (role == "call") call(stub);
    if (role == "listen") listen(stub);
    if (role == "serve") {
        stub.serve(answers, "workers");
        std::cout << "serving" << std::endl;
        std::cin.get();
    }
    client.disconnect();
}
