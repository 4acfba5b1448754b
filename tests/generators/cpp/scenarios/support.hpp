// What the scenarios share. Each is run as: program NAME HOST PORT
#pragma once

#include <cstdlib>
#include <iostream>
#include <tbus/client.hpp>

using namespace std::chrono_literals;
using namespace tbus;

inline std::string host;
inline int port;
inline std::map<std::string, void (*)()> scenarios;

#define SCENARIO(name)                                                    \
    void name();                                                          \
    const bool name##_listed = scenarios.emplace(#name, name).second;     \
    void name()

#define CHECK(...) check(__VA_ARGS__, #__VA_ARGS__, __LINE__)
#define THROWS(Type, ...) CHECK(throws<Type>([&] { __VA_ARGS__; }))
#define SOON(...) CHECK(soon([&] { return __VA_ARGS__; }))

inline void check(bool holds, const char* claim, int line) {
    if (holds) return;
    std::cerr << "line " << line << ": " << claim << std::endl;
    std::_Exit(1);
}

template <class Type>
bool throws(const std::function<void()>& action) {
    try {
        action();
    } catch (const Type&) {
        return true;
    }
    return false;
}

inline bool soon(const std::function<bool()>& holds) {
    for (int tries = 0; tries < 15000 && !holds(); ++tries) std::this_thread::sleep_for(2ms);
    return holds();
}

inline TBusClient connected(const std::string& id, Options options = {}) {
    TBusClient client(id, host, port, std::move(options));
    client.connectToBroker();
    return client;
}

inline void echo(ReceivedMessage* message) { message->setResponse(message->getPayload()); }

inline Bytes bytes(const std::string& text) { return {text.begin(), text.end()}; }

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

inline bool says(const std::exception& error, const std::string& words) {
    return std::string(error.what()).find(words) != std::string::npos;
}

// Has the test do something to the broker.
inline void askTest(const char* what) {
    std::cout << what << std::endl;
    std::cin.get();
}
