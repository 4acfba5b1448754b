#include <house_stubs/stubs.hpp>
#include <iostream>

namespace house = house_stubs;

struct Heating : house::Services {
    house::Reading handleHeat(const house::Setting& setting, const std::string& room) override {
        if (room == "attic") throw tbus::HandlerFailed("the attic has no heater");
        return {setting.mode == house::Mode::Comfort ? 22.0f : 17.0f, 100};
    }

    double handleAverage(const std::vector<house::Reading>& readings) override {
        double sum = 0;
        for (const auto& each : readings) sum += each.celsius;
        return sum / static_cast<double>(readings.size());
    }
};

int main(int argc, char** argv) {
    Heating heating;
    tbus::Options options;
    options.errorReplies = true;
    tbus::TBusClient client("heating", "127.0.0.1", argc > 1 ? std::stoi(argv[1]) : 5035, options);
    client.connectToBroker();

    const house::Stub stub(client);
    stub.serve(heating);
    stub.subscribe({house::onDoorbell([] { std::cout << "ding" << std::endl; })});
    std::cout << stub.callHeat({house::Mode::Eco, "at night"}, "hall").celsius << std::endl;  // 17
    std::cin.get();  // serves until you press Enter
    return 0;
}
