// What fork() does to the library. A child has none of its threads, and must not share a socket:
// it could take the parent's bytes, or keep the connection open after the parent has died.
#pragma once

#include <fcntl.h>
#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <mutex>
#include <vector>

#include "../errors.hpp"

namespace tbus::detail {

class Forks {
public:
    // No fork happens while one is held.
    using Guard = std::unique_lock<std::mutex>;

    static Guard guard() { return Guard(state().mutex); }

    // Differs in a child from what it was in the parent. Never 0.
    static unsigned generation() { return generation_.load(std::memory_order_relaxed); }

    static void setOpen(int descriptor, bool isOpen, const Guard&) {
        const auto index = static_cast<std::size_t>(descriptor);
        if (state().open.size() <= index) state().open.resize(index + 1);
        state().open[index] = isOpen;
    }

    // For what a child cannot destroy, because that would wait for the parent's threads.
    static void keepForever(std::shared_ptr<void> inherited) {
        const Guard held = guard();
        state().kept.push_back(std::move(inherited));
    }

    static void refuseIfInherited(unsigned owner) {
        if (owner == 0 || owner == generation()) return;
        throw Disconnected("this client was connected before fork(), and belongs to the parent: "
                           "make a new one, with another id, in the child");
    }

    // If a handler forks, the child must not return from it, or it would repeat the parent's work.
    static void exitIfInherited(unsigned owner) {
        if (owner == generation()) return;
        std::fputs("tbus: a handler returned in the child of a fork(), which ends here\n", stderr);
        std::_Exit(EXIT_SUCCESS);
    }

private:
    struct State {
        std::mutex mutex;
        std::vector<bool> open;  // by descriptor
        std::vector<std::shared_ptr<void>> kept;

        State() {
            ::pthread_atfork([] { state().mutex.lock(); }, [] { state().mutex.unlock(); }, inChild);
        }
    };

    // Never destroyed, since a global client may be destroyed later.
    static State& state() {
        static State* const instance = new State;
        return *instance;
    }

    // The descriptor numbers stay in use, so that the library cannot reach a file that the child
    // opens.
    static void inChild() {
        ++generation_;
        const int dead = ::open("/dev/null", O_RDWR);
        for (std::size_t index = 0; index < state().open.size(); ++index) {
            if (!state().open[index]) continue;
            const int descriptor = static_cast<int>(index);
            if (::dup2(dead, descriptor) < 0) ::close(descriptor);
            ::fcntl(descriptor, F_SETFD, FD_CLOEXEC);
        }
        ::close(dead);
        state().open.clear();
        state().mutex.unlock();
    }

    static inline std::atomic<unsigned> generation_{1};
};

}  // namespace tbus::detail
