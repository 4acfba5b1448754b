// The file that SSLKEYLOGFILE names, with which Wireshark can read a capture of TLS.
#pragma once

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <string>
#include <system_error>

#include "../errors.hpp"

namespace tbus::detail {

class KeyLog {
public:
    explicit KeyLog(const std::string& path)
        : file_(::open(path.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600)) {
        if (file_ >= 0) return;
        const std::string why = std::generic_category().message(errno);
        throw InvalidArgument("cannot write to " + path + ", which SSLKEYLOGFILE names: " + why);
    }
    KeyLog(const KeyLog&) = delete;
    KeyLog& operator=(const KeyLog&) = delete;
    ~KeyLog() { ::close(file_); }

    // One write, so that the lines of several processes do not mix.
    void append(std::string line) const {
        line += '\n';
        [[maybe_unused]] const ssize_t count = ::write(file_, line.data(), line.size());
    }

private:
    const int file_;
};

}  // namespace tbus::detail
