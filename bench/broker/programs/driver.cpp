// A load driver that knows no protocol: it writes prepared records to sockets that it inherits,
// and compares every byte that it reads with prepared records.
//
//   driver SECONDS WINDOW FIRST_RECORD {send|expect|reply FD RECORD_BYTES FILE}...
//
// A file is a cycle of records of one size. `send` stays at most WINDOW records ahead of the
// slowest `expect`; `reply` answers each record of the stream named before it.
// It prints the records done, the seconds, and the median seconds a record if WINDOW is 1.
#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <sstream>
#include <string>
#include <vector>

namespace {

constexpr int kStallMilliseconds = 10000;

[[noreturn]] void fail(const char* why) {
    std::fprintf(stderr, "%s\n", why);
    std::exit(1);
}

double now() {
    using namespace std::chrono;
    return duration<double>(steady_clock::now().time_since_epoch()).count();
}

enum class Role { Send, Expect, Reply };

struct Stream {
    Role role;
    int fd;
    std::uint64_t recordBytes;
    std::string cycle;
    std::uint64_t position;

    std::uint64_t records() const { return position / recordBytes; }

    // False if the socket filled up before `limit` records were written.
    bool writeUpTo(std::uint64_t limit) {
        while (position < limit * recordBytes) {
            const std::uint64_t offset = position % cycle.size();
            const auto size = std::min(limit * recordBytes - position, cycle.size() - offset);
            const auto sent = send(fd, &cycle[offset], size, MSG_DONTWAIT | MSG_NOSIGNAL);
            if (sent < 0 && errno == EAGAIN) return false;
            if (sent < 0) fail(std::strerror(errno));
            position += sent;
        }
        return true;
    }

    void readAndCompare() {
        static char buffer[1 << 18];
        const std::uint64_t offset = position % cycle.size();
        const auto size = std::min<std::uint64_t>(sizeof buffer, cycle.size() - offset);
        const auto got = recv(fd, buffer, size, MSG_DONTWAIT);
        if (got < 0 && errno == EAGAIN) return;
        if (got <= 0) fail("the broker closed a connection");
        if (std::memcmp(buffer, &cycle[offset], got) != 0) fail("the wrong bytes arrived");
        position += got;
    }
};

Stream parseStream(char** words, std::uint64_t firstRecord) {
    const std::string name = words[0];
    const Role role = name == "send" ? Role::Send : name == "expect" ? Role::Expect : Role::Reply;
    const std::uint64_t recordBytes = std::stoull(words[2]);
    std::ostringstream cycle;
    cycle << std::ifstream(words[3], std::ios::binary).rdbuf();
    return {role, std::stoi(words[1]), recordBytes, cycle.str(), firstRecord * recordBytes};
}

// Writes what is allowed, waits, and reads what has come. Gives the records now complete.
std::uint64_t step(std::vector<Stream>& streams, std::uint64_t allowed) {
    static std::vector<pollfd> waits(streams.size());
    for (std::size_t i = 0; i < streams.size(); ++i) {
        Stream& stream = streams[i];
        if (stream.role == Role::Expect) {
            waits[i] = {stream.fd, POLLIN, 0};
        } else {
            const auto limit = stream.role == Role::Send ? allowed : streams[i - 1].records();
            waits[i] = {stream.writeUpTo(limit) ? -1 : stream.fd, POLLOUT, 0};
        }
    }
    if (poll(waits.data(), waits.size(), kStallMilliseconds) == 0) fail("messages were lost");
    std::uint64_t done = allowed;
    for (std::size_t i = 0; i < streams.size(); ++i) {
        if (streams[i].role != Role::Expect) continue;
        if (waits[i].revents) streams[i].readAndCompare();
        done = std::min(done, streams[i].records());
    }
    return done;
}

double median(std::vector<double>& values) {
    std::sort(values.begin(), values.end());
    return values.empty() ? 0 : values[values.size() / 2];
}

}  // namespace

int main(int count, char** words) {
    if (count < 12 || count % 4 != 0) fail("usage: see the head of driver.cpp");
    const double seconds = std::stod(words[1]);
    const std::uint64_t window = std::stoull(words[2]), first = std::stoull(words[3]);
    std::vector<Stream> streams;
    for (int i = 4; i < count; i += 4) streams.push_back(parseStream(words + i, first));

    std::vector<double> roundTrips;
    std::uint64_t done = first, allowed = first + window;
    const double start = now();
    double lastProgress = start;
    while (done < allowed) {
        const std::uint64_t reached = step(streams, allowed);
        if (reached == done) continue;
        const double time = now();
        if (window == 1) roundTrips.push_back(time - lastProgress);
        lastProgress = time;
        done = reached;
        if (time - start < seconds) allowed = done + window;
    }
    std::printf("%llu %.9f %.9f\n", static_cast<unsigned long long>(done - first),
                lastProgress - start, median(roundTrips));
}
