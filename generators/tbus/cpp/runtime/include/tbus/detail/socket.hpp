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
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <string>
#include <system_error>
#include <utility>
#include <vector>

#include "../errors.hpp"
#include "endpoints.hpp"
#include "forks.hpp"

namespace tbus::detail {

[[noreturn]] inline void throwSystemError(int number) {
    throw Disconnected(std::generic_category().message(number));
}

// The orderly end of the broker's bytes.
struct ClosedByBroker : Disconnected {
    ClosedByBroker() : Disconnected("the broker closed the connection") {}
};

class Descriptor {
public:
    Descriptor() = default;
    Descriptor(int number, const Forks::Guard& guard) : number_(number) {
        if (number < 0) throwSystemError(errno);
        ::fcntl(number, F_SETFD, FD_CLOEXEC);
        ::fcntl(number, F_SETFL, O_NONBLOCK);
        Forks::setOpen(number, true, guard);
    }
    Descriptor(Descriptor&& other) noexcept { *this = std::move(other); }
    Descriptor& operator=(Descriptor&& other) noexcept {
        std::swap(number_, other.number_);
        std::swap(owner_, other.owner_);
        return *this;
    }
    ~Descriptor() {
        if (!isOpen()) return;
        const Forks::Guard guard = Forks::guard();
        Forks::setOpen(number_, false, guard);
        ::close(number_);
    }

    // An inherited number may have been closed, and used again, by the child.
    bool isOpen() const { return number_ >= 0 && owner_ == Forks::generation(); }
    int number() const { return number_; }

private:
    int number_ = -1;
    unsigned owner_ = Forks::generation();
};

struct Address {
    sockaddr_storage storage;
    socklen_t size;

    // A name that begins with a zero byte is in Linux's abstract namespace.
    static Address ofUnixSocket(const std::string& name) {
        sockaddr_un path{};
        path.sun_family = AF_UNIX;
        const std::size_t size = offsetof(sockaddr_un, sun_path) + name.size();
        if (size > sizeof path) throwSystemError(ENAMETOOLONG);
        name.copy(path.sun_path, name.size());
        Address address{{}, static_cast<socklen_t>(size)};
        std::memcpy(&address.storage, &path, sizeof path);
        return address;
    }

    bool isLoopback() const {
        if (storage.ss_family == AF_UNIX) return true;
        if (storage.ss_family == AF_INET) {
            sockaddr_in version4;
            std::memcpy(&version4, &storage, sizeof version4);
            return reinterpret_cast<const unsigned char*>(&version4.sin_addr)[0] == 127;
        }
        if (storage.ss_family != AF_INET6) return false;
        sockaddr_in6 version6;
        std::memcpy(&version6, &storage, sizeof version6);
        const in6_addr& host = version6.sin6_addr;
        return IN6_IS_ADDR_LOOPBACK(&host) ||
               (IN6_IS_ADDR_V4MAPPED(&host) && host.s6_addr[12] == 127);
    }
};

inline std::vector<Address> resolve(const Endpoint& endpoint) {
    if (endpoint.isUnix) return {Address::ofUnixSocket(endpoint.host)};
    std::string host = endpoint.bareHost();
    if (host == "localhost.") host.pop_back();  // the hosts file has it only without the dot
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

// A stream socket. Failures are thrown as Disconnected.
class Socket {
public:
    Socket() = default;

    // Starts to connect. When the socket is writable, finishConnecting() gives the outcome.
    explicit Socket(const Address& address) : socket_(create(address.storage.ss_family)) {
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

    Address peer() const {
        Address address{{}, sizeof address.storage};
        auto* target = reinterpret_cast<sockaddr*>(&address.storage);
        if (::getpeername(number(), target, &address.size) < 0) throwSystemError(errno);
        return address;
    }

    std::size_t readSome(unsigned char* data, std::size_t size) {
        const ssize_t count = ::recv(number(), data, size, 0);
        if (count == 0) throw ClosedByBroker();
        return counted(count, bytesRead_);
    }

    std::size_t writeSome(const unsigned char* data, std::size_t size) {
#ifdef MSG_NOSIGNAL
        const ssize_t count = ::send(number(), data, size, MSG_NOSIGNAL);
#else
        const ssize_t count = ::send(number(), data, size, 0);
#endif
        return counted(count, bytesWritten_);
    }

    void finishWriting() { ::shutdown(number(), SHUT_WR); }

    // Written, but not yet taken by the broker's machine; 0 where the system does not tell.
    std::size_t bytesInTransit() const {
        int count = 0;
#ifdef SO_NWRITE
        socklen_t size = sizeof count;
        const int result = ::getsockopt(number(), SOL_SOCKET, SO_NWRITE, &count, &size);
#else
        const int result = ::ioctl(number(), TIOCOUTQ, &count);
#endif
        return result == 0 && count > 0 ? static_cast<std::size_t>(count) : 0;
    }

    std::uint64_t bytesRead() const { return bytesRead_; }
    std::uint64_t bytesWritten() const { return bytesWritten_; }
    int number() const { return socket_.number(); }

private:
    static Descriptor create(int family) {
        const Forks::Guard guard = Forks::guard();
#ifdef SOCK_CLOEXEC
        return {::socket(family, SOCK_STREAM | SOCK_CLOEXEC, 0), guard};
#else
        return {::socket(family, SOCK_STREAM, 0), guard};
#endif
    }

    static std::size_t counted(ssize_t count, std::uint64_t& total) {
        if (count < 0) return failUnlessBusy();
        total += static_cast<std::size_t>(count);
        return static_cast<std::size_t>(count);
    }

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
    std::uint64_t bytesRead_ = 0;
    std::uint64_t bytesWritten_ = 0;
};

// Lets one thread wait for a socket, and others interrupt the wait.
class Waker {
public:
    // Not in the constructor, since a client may be made in one process and connected in its child.
    void open() {
        if (writeEnd_.isOpen()) return;
        const Forks::Guard guard = Forks::guard();
        int ends[2];
        if (::pipe(ends) < 0) throwSystemError(errno);
        readEnd_ = Descriptor(ends[0], guard);
        writeEnd_ = Descriptor(ends[1], guard);
    }

    // A write can only fail when the pipe is full, which wakes the waiter just as well.
    void wake() {
        if (!writeEnd_.isOpen()) return;
        [[maybe_unused]] const ssize_t count = ::write(writeEnd_.number(), "", 1);
    }

    // The socket's events; none after a wake-up, a signal, the timeout, or room in `full`.
    int wait(int socket, int events, int full, std::chrono::milliseconds timeout) {
        pollfd watched[] = {{socket, static_cast<short>(events), 0},
                            {readEnd_.number(), POLLIN, 0},
                            {full, POLLOUT, 0}};
        if (::poll(watched, 3, static_cast<int>(timeout.count())) <= 0) return 0;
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
