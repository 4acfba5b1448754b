// One side of requester and responder pairs: pairs ask|serve PORT PAIRS
//
// For each input line "RATE COUNT", the pairs in turn send COUNT requests at RATE a second in all.
// The answer is the mean latency and its 99th percentile in milliseconds, and the number of
// timeouts. Latency counts from when a request was due, so a late sender cannot hide it.
#include <algorithm>
#include <chrono>
#include <future>
#include <iostream>
#include <numeric>
#include <stdexcept>
#include <string>
#include <tbus/client.hpp>
#include <thread>
#include <vector>

namespace {

using Clock = std::chrono::steady_clock;
using Milliseconds = std::chrono::duration<double, std::milli>;

constexpr std::chrono::seconds kTimeout{5};  // the protocol's default

std::string topicOf(std::size_t pair) { return "pair/" + std::to_string(pair); }

tbus::Bytes payloadOf(std::size_t number) { return tbus::encodeString(std::to_string(number)); }

void ask(std::vector<tbus::TBusClient>& clients, double rate, std::size_t count) {
    std::vector<std::promise<std::uint16_t>> sent(count);
    std::vector<std::future<std::uint16_t>> packetIds;
    for (auto& promise : sent) packetIds.push_back(promise.get_future());
    const auto due = [rate, start = Clock::now()](std::size_t number) {
        return start + std::chrono::duration<double>(number / rate);
    };
    std::thread sender([&] {
        for (std::size_t number = 0; number < count; ++number) {
            const std::size_t pair = number % clients.size();
            std::this_thread::sleep_until(due(number));
            sent[number].set_value(clients[pair].publishRequest(topicOf(pair), payloadOf(number)));
        }
    });
    std::vector<Milliseconds> latencies;
    std::size_t timeouts = 0;
    for (std::size_t number = 0; number < count; ++number) {
        try {
            auto response = clients[number % clients.size()].awaitResponse(packetIds[number].get());
            const auto latency = Clock::now() - due(number);
            if (response != payloadOf(number)) throw std::runtime_error("the wrong response");
            latencies.push_back(latency);
            timeouts += latency > kTimeout;
        } catch (const tbus::TimedOut&) {
            latencies.push_back(kTimeout);
            ++timeouts;
        }
    }
    sender.join();
    std::sort(latencies.begin(), latencies.end());
    const auto mean = std::accumulate(latencies.begin(), latencies.end(), Milliseconds{}) / count;
    const auto slow = latencies[count * 99 / 100];
    std::cout << mean.count() << " " << slow.count() << " " << timeouts << std::endl;
}

}  // namespace

int main(int count, char** words) {
    if (count != 4) return 2;
    const std::string role = words[1];
    std::vector<tbus::TBusClient> clients;
    for (std::size_t pair = 0; pair < std::stoul(words[3]); ++pair) {
        auto& client = clients.emplace_back(role + std::to_string(pair), "127.0.0.1",
                                            std::stoi(words[2]), false, /*bulking=*/true);
        client.connectToBroker();
        if (role != "serve") continue;
        client.subscribe(topicOf(pair), [](tbus::ReceivedMessage* request) {
            request->setResponse(request->getPayload());
        });
    }
    std::cout << "ready" << std::endl;
    double rate;
    std::size_t requests;
    while (std::cin >> rate >> requests) ask(clients, rate, requests);
}
