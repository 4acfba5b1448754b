// The POSIX calls. Nothing here blocks but resolve() and Waker::wait(), or raises SIGPIPE.
#pragma once

#include <fcntl.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/types.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <cstring>
#include <string>
#include <system_error>
#include <utility>
#include <vector>

#include "../errors.hpp"

namespace tbus::detail {

[[noreturn]] inline void throwSystemError(int number) {
    throw Disconnected(std::generic_category().message(number));
}

class Descriptor {
public:
    Descriptor() = default;
    explicit Descriptor(int number) : number_(number) {
        if (number < 0) throwSystemError(errno);
        ::fcntl(number, F_SETFD, FD_CLOEXEC);
        ::fcntl(number, F_SETFL, O_NONBLOCK);
    }
    Descriptor(Descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
    Descriptor& operator=(Descriptor&& other) noexcept {
        std::swap(number_, other.number_);
        return *this;
    }
    ~Descriptor() {
        if (number_ >= 0) ::close(number_);
    }

    int number() const { return number_; }

private:
    int number_ = -1;
};

struct Endpoint {
    std::string host;
    std::string port;

    std::string bareHost() const {
        const bool bracketed = host.size() > 2 && host.front() == '[' && host.back() == ']';
        return bracketed ? host.substr(1, host.size() - 2) : host;
    }

    std::string text() const {
        const bool bare = host.find(':') != host.npos && host.front() != '[';
        return (bare ? "[" + host + "]" : host) + ":" + port;
    }
};

struct Address {
    sockaddr_storage storage;
    socklen_t size;
};

inline std::vector<Address> resolve(const Endpoint& endpoint) {
    const std::string host = endpoint.bareHost();
    addrinfo hints{};
    hints.ai_socktype = SOCK_STREAM;
    hints.ai_flags = AI_NUMERICSERV;
    addrinfo* found = nullptr;
    if (const int failure = ::getaddrinfo(host.c_str(), endpoint.port.c_str(), &hints, &found)) {
        throw Disconnected(::gai_strerror(failure));
    }
    std::vector<Address> addresses;
    for (const addrinfo* each = found; each; each = each->ai_next) {
        Address& address = addresses.emplace_back();
        address.size = each->ai_addrlen;
        std::memcpy(&address.storage, each->ai_addr, each->ai_addrlen);
    }
    ::freeaddrinfo(found);
    return addresses;
}

// A TCP connection. Failures are thrown as Disconnected.
class Socket {
public:
    Socket() = default;

    // Starts to connect. When the socket is writable, finishConnecting() gives the outcome.
    explicit Socket(const Address& address)
        : socket_(::socket(address.storage.ss_family, SOCK_STREAM, 0)) {
        enable(IPPROTO_TCP, TCP_NODELAY);
#ifdef SO_NOSIGPIPE
        enable(SOL_SOCKET, SO_NOSIGPIPE);
#endif
        const auto* target = reinterpret_cast<const sockaddr*>(&address.storage);
        if (::connect(number(), target, address.size) < 0 && errno != EINPROGRESS) failUnlessBusy();
    }

    void finishConnecting() {
        int failure = 0;
        socklen_t size = sizeof failure;
        if (::getsockopt(number(), SOL_SOCKET, SO_ERROR, &failure, &size) < 0) failure = errno;
        if (failure) throwSystemError(failure);
    }

    std::size_t readSome(unsigned char* data, std::size_t size) {
        const ssize_t count = ::recv(number(), data, size, 0);
        if (count == 0) throw Disconnected("the broker closed the connection");
        return count > 0 ? static_cast<std::size_t>(count) : failUnlessBusy();
    }

    std::size_t writeSome(const unsigned char* data, std::size_t size) {
#ifdef MSG_NOSIGNAL
        const ssize_t count = ::send(number(), data, size, MSG_NOSIGNAL);
#else
        const ssize_t count = ::send(number(), data, size, 0);
#endif
        return count >= 0 ? static_cast<std::size_t>(count) : failUnlessBusy();
    }

    void finishWriting() { ::shutdown(number(), SHUT_WR); }

    // Written, but not yet taken by the broker's machine; 0 where the system does not tell.
    int bytesInTransit() const {
        int count = 0;
        return ::ioctl(number(), TIOCOUTQ, &count) == 0 ? count : 0;
    }

    int number() const { return socket_.number(); }

private:
    void enable(int level, int option) {
        const int on = 1;
        ::setsockopt(number(), level, option, &on, sizeof on);
    }

    static std::size_t failUnlessBusy() {
        const int failure = errno;
        if (failure == EAGAIN || failure == EINTR) return 0;
        throwSystemError(failure);
    }

    Descriptor socket_;
};

// Lets one thread wait for a socket, and others interrupt the wait.
class Waker {
public:
    Waker() {
        int ends[2];
        if (::pipe(ends) < 0) throwSystemError(errno);
        readEnd_ = Descriptor(ends[0]);
        writeEnd_ = Descriptor(ends[1]);
    }

    // A write can only fail when the pipe is full, which wakes the waiter just as well.
    void wake() { [[maybe_unused]] const ssize_t count = ::write(writeEnd_.number(), "", 1); }

    // The socket's events; none after a wake-up, a signal or the timeout.
    int wait(int socket, int events, std::chrono::milliseconds timeout) {
        pollfd watched[] = {{socket, static_cast<short>(events), 0},
                            {readEnd_.number(), POLLIN, 0}};
        if (::poll(watched, 2, static_cast<int>(timeout.count())) <= 0) return 0;
        if (watched[1].revents) {
            char wakeUps[256];
            [[maybe_unused]] const ssize_t count = ::read(watched[1].fd, wakeUps, sizeof wakeUps);
        }
        return watched[0].revents;
    }

private:
    Descriptor readEnd_;
    Descriptor writeEnd_;
};

}  // namespace tbus::detail
