// The base of every exception. It takes the place of the codec's own, which has no reason().
#pragma once

#include <optional>
#include <stdexcept>
#include <string>

namespace tbus {

class Error : public std::runtime_error {
public:
    explicit Error(const std::string& what, std::optional<unsigned> reason = std::nullopt)
        : std::runtime_error(what), reason_(reason) {}

    /// The broker's reason or state code, if it gave one.
    std::optional<unsigned> reason() const noexcept { return reason_; }

private:
    std::optional<unsigned> reason_;
};

}  // namespace tbus
