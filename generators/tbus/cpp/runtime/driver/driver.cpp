// Lets `tbus-conform --client 'tbus-driver {host} {port}'` steer the client, in JSON lines.
#include <iostream>
#include <tbus/client.hpp>

#include "hex.hpp"
#include "json.hpp"

namespace {

void print(const std::string& members) {
    static std::mutex mutex;
    const std::lock_guard<std::mutex> lock(mutex);
    std::cout << '{' << members << '}' << std::endl;
}

std::string member(const char* key, const std::string& text) {
    return ", " + json::quote(key) + ": " + json::quote(text);
}

class Command {
public:
    explicit Command(const std::string& line) : members_(json::Parser(line).object()) {}

    bool has(const std::string& key) const { return members_.count(key) > 0; }
    bool flag(const char* key, bool usual) const { return has(key) ? text(key) == "true" : usual; }
    double seconds(const char* key) const { return has(key) ? std::stod(text(key)) : 0; }
    tbus::Bytes bytes(const char* key) const { return hex::decode(text(key)); }

    const std::string& text(const std::string& key) const {
        if (!has(key)) throw std::invalid_argument("the command has no " + key);
        return members_.at(key);
    }

    template <class Number>
    Number number(const std::string& key) const {
        const double value = has(key) ? std::stod(text(key)) : 0;
        if (value >= 0 && value <= std::numeric_limits<Number>::max()) {
            if (const auto whole = static_cast<Number>(value); whole == value) return whole;
        }
        throw std::invalid_argument(key + " is no whole number in range");
    }

private:
    json::Object members_;
};

class Driver {
public:
    Driver(std::string host, int port) : host_(std::move(host)), port_(port) {}
    ~Driver() { interruptHandlers(true); }

    // The members of the answer.
    std::string answer(const std::string& line) {
        try {
            return R"("ok": true)" + run(Command(line));
        } catch (const tbus::TimedOut& error) {
            return failed("timeout", error);
        } catch (const tbus::RequestCanceled& error) {
            return failed("canceled", error);
        } catch (const tbus::RequestEvicted& error) {
            return failed("evicted", error);
        } catch (const tbus::Refused& error) {
            return failed("refused", error);
        } catch (const tbus::Disconnected& error) {
            return failed("disconnected", error);
        } catch (const std::exception& error) {
            return failed("other", tbus::Error(error.what()));
        }
    }

private:
    static std::string failed(const char* kind, const tbus::Error& error) {
        return R"("error": )" + json::quote(kind) + member("detail", error.what()) +
               (error.reason() ? R"(, "reason": )" + std::to_string(*error.reason()) : "");
    }

    std::string run(const Command& command) {
        const std::string& op = command.text("op");
        const bool priority = command.flag("priority", false);
        const auto timeout = command.number<std::uint32_t>("timeout");
        if (op == "connect") {
            connect(command);
        } else if (op == "subscribe") {
            subscribe(command);
        } else if (op == "unsubscribe") {
            client().unsubscribe(command.text("filter"));
        } else if (op == "publish") {
            client().publishMessage(command.text("topic"), command.bytes("payload"), priority,
                                    timeout);
            if (command.flag("flush", false)) client().flush();
        } else if (op == "request") {
            const auto id = client().publishRequest(command.text("topic"), command.bytes("payload"),
                                                    priority, timeout);
            return R"(, "packet_id": )" + std::to_string(id);
        } else if (op == "await") {
            const auto id = command.number<std::uint16_t>("packet_id");
            return member("payload", hex::encode(client().awaitResponse(id)));
        } else if (op == "cancel") {
            client().cancelRequest(command.number<std::uint16_t>("packet_id"));
        } else if (op == "disconnect") {
            interruptHandlers(true);
            client().disconnect();
        } else {
            throw std::invalid_argument("there is no op " + op);
        }
        return "";
    }

    void connect(const Command& command) {
        const bool cleanStart = command.flag("clean_start", true);
        const std::string id = command.text("client_id");
        const bool resumes = !cleanStart && client_ && id == clientId_ && !client_->isConnected();
        if (!resumes) {
            interruptHandlers(true);
            tbus::Options options;
            if (!command.flag("bulking", true)) options.bulking = tbus::Bulking::Off;
            options.reconnect = command.flag("reconnect", false);
            client_.emplace(clientId_ = id, host_, port_, std::move(options));
            interruptHandlers(false);
        }
        if (!command.has("keep_alive")) return client_->connectToBroker(cleanStart);
        client_->connectToBroker(cleanStart, command.number<unsigned>("keep_alive"));
    }

    void subscribe(const Command& command) {
        const std::string filter = command.text("filter");
        const std::chrono::duration<double> delay(command.seconds("delay"));
        const bool echoes = !command.has("response");
        const tbus::Bytes response = echoes ? tbus::Bytes() : command.bytes("response");
        auto handler = [this, filter, delay, echoes, response](tbus::ReceivedMessage* message) {
            print(R"("event": "message")" + member("filter", filter) +
                  member("topic", message->getTopic()) +
                  member("payload", hex::encode(message->getPayload())));
            if (delay.count() > 0) sleep(delay);
            message->setResponse(echoes ? message->getPayload() : response);
        };
        client().subscribe(filter, handler);
    }

    // Disconnecting waits for handlers, so it cuts their sleep short.
    void sleep(std::chrono::duration<double> delay) {
        std::unique_lock<std::mutex> lock(mutex_);
        interruption_.wait_for(lock, delay, [this] { return interrupted_; });
    }

    void interruptHandlers(bool interrupted) {
        const std::lock_guard<std::mutex> lock(mutex_);
        interrupted_ = interrupted;
        interruption_.notify_all();
    }

    tbus::TBusClient& client() {
        if (!client_) throw tbus::Disconnected("there has been no connect");
        return *client_;
    }

    std::string clientId_;
    const std::string host_;
    const int port_;
    std::mutex mutex_;
    std::condition_variable interruption_;
    bool interrupted_ = false;
    std::optional<tbus::TBusClient> client_;  // last, because its handlers use the rest
};

}  // namespace

int main(int argc, char** argv) {
    if (argc != 3) {
        std::cerr << "usage: tbus-driver HOST PORT\n";
        return 2;
    }
    std::cin.tie(nullptr);  // reading would flush std::cout while a handler writes to it
    print(R"("driver": 1)");
    Driver driver(argv[1], std::atoi(argv[2]));
    for (std::string line; std::getline(std::cin, line);) {
        if (line.find_first_not_of(" \t\r") != line.npos) print(driver.answer(line));
    }
}
