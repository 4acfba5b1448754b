// A small file beside a store that says how many commits the store has had.
//
// SQLite takes a log that is cut, garbled or missing for one that a crash left unfinished, and
// opens the state before it. Only a count that is kept elsewhere shows the loss. The count is
// written after the commit, and so is never ahead of it.
#pragma once

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <optional>
#include <system_error>

#include "digests.hpp"

namespace tbus::detail::resilient {

inline constexpr const char* kTallySuffix = "-tally";

inline void checkCall(bool hasSucceeded) {
    if (!hasSucceeded) throw std::system_error(errno, std::generic_category());
}

// Empty if the file cannot be read.
inline std::string startOfFile(const std::string& path) {
    const int file = ::open(path.c_str(), O_RDONLY | O_CLOEXEC);
    if (file < 0) return {};
    char data[256];
    const ssize_t count = ::read(file, data, sizeof data);
    ::close(file);
    return {data, count > 0 ? static_cast<std::size_t>(count) : 0};
}

// Changes when the machine starts again. 0 where the system does not say.
inline std::uint32_t bootNumber() {
    static const std::uint32_t number = crc32(startOfFile("/proc/sys/kernel/random/boot_id"));
    return number;
}

struct Tally {
    static constexpr char kVersion = 1;

    std::string storeId;
    std::uint64_t synced = 0;
    std::uint64_t written = 0;  // with the commits that a power cut may undo
    std::uint64_t handled = 0;  // a row that an uncounted commit took from the inbox, or 0
    std::uint64_t boot = bootNumber();

    // If so, no power cut can have undone a commit.
    bool isOfThisBoot() const { return boot != 0 && boot == bootNumber(); }

    std::string encode() const {
        std::string data = kVersion + storeId;
        for (const auto number : {synced, written, handled}) appendBigEndian(data, number, 8);
        appendBigEndian(data, boot, 4);
        appendBigEndian(data, crc32(data), 4);
        return data;
    }

    // Nothing if there is no whole one: it is never synced.
    static std::optional<Tally> beside(const std::string& storePath) {
        const std::string data = startOfFile(storePath + kTallySuffix).substr(0, 49);
        if (data.size() < 49) return std::nullopt;
        const auto number = [&](std::size_t at, std::size_t size) {
            return readBigEndian(data.substr(at, size));
        };
        Tally tally{data.substr(1, 16), number(17, 8), number(25, 8), number(33, 8), number(41, 4)};
        return tally.encode() == data ? std::optional(tally) : std::nullopt;
    }
};

// Failures are thrown as std::system_error.
class TallyFile {
public:
    TallyFile(const std::string& storePath, std::string storeId)
        : tally_{std::move(storeId)},
          file_(::open((storePath + kTallySuffix).c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0600)) {
        checkCall(file_ >= 0);
    }
    TallyFile(const TallyFile&) = delete;
    TallyFile& operator=(const TallyFile&) = delete;
    ~TallyFile() { ::close(file_); }

    void note(std::uint64_t commits, bool isSynced) {
        tally_.written = commits;
        if (isSynced) tally_.synced = commits;
        const std::string data = tally_.encode();
        checkCall(::pwrite(file_, data.data(), data.size(), 0) >= 0);
    }

private:
    Tally tally_;
    const int file_;
};

}  // namespace tbus::detail::resilient
