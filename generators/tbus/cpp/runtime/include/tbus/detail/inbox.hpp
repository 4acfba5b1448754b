// The bytes on their way from the broker. No I/O.
#pragma once

#include <algorithm>

#include "../codec.hpp"

namespace tbus::detail {

class Inbox {
public:
    static constexpr std::size_t kReadSize = 64 << 10;

    // Room for kReadSize bytes. Call filled() with the number that were read into it.
    unsigned char* room() {
        if (start_ > 0) {
            std::copy(data_.data() + start_, data_.data() + end_, data_.data());
            end_ -= std::exchange(start_, 0);
        }
        if (data_.size() < end_ + kReadSize) data_.resize(end_ + kReadSize);
        return data_.data() + end_;
    }

    void filled(std::size_t count) { end_ += count; }

    template <class Decode>
    std::optional<wire::Packet> next(Decode decode) {
        const unsigned char* first = data_.data() + start_;
        const std::size_t size = wire::packetSize(first, end_ - start_);
        if (size == 0) return std::nullopt;
        start_ += size;
        return decode(first, size);
    }

private:
    Bytes data_;
    std::size_t start_ = 0;
    std::size_t end_ = 0;
};

}  // namespace tbus::detail
