// One translation unit, because each takes seconds to compile.
#include "any_broker.hpp"
#include "failover.hpp"
#include "faults.hpp"
#include "forks.hpp"
#include "handlers.hpp"
#include "local.hpp"
#include "losses.hpp"
#include "values.hpp"

int main(int, char** argv) {
    host = argv[2];
    port = std::atoi(argv[3]);
    scenarios.at(argv[1])();
    std::cout << "passed" << std::endl;
}
