// An error that is kept, and thrown later.
#pragma once

#include <functional>
#include <optional>
#include <string>

#include "../errors.hpp"

namespace tbus::detail {

// A function that throws an error. Each caller gets a new exception, so threads never share one.
using Failure = std::function<void()>;

template <class Exception>
Failure failure(const std::string& what, std::optional<unsigned> reason = std::nullopt) {
    return [what, reason] { throw Exception(what, reason); };
}

inline std::string textOf(const Failure& why) {
    try {
        why();
    } catch (const Error& error) {
        return error.what();
    }
    return {};
}

// The same kind of failure to connect, in other words.
inline Failure reworded(const Failure& why, const std::string& what) {
    try {
        why();
    } catch (const Refused& error) {
        return failure<Refused>(what, error.reason());
    } catch (const TlsError&) {
        return failure<TlsError>(what);
    } catch (const TimedOut&) {
        return failure<TimedOut>(what);
    } catch (const Error&) {
    }
    return failure<Disconnected>(what);
}

}  // namespace tbus::detail
