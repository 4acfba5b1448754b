// The threads that run the application's code.
#pragma once

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <deque>
#include <functional>
#include <list>
#include <memory>
#include <mutex>
#include <system_error>
#include <thread>
#include <utility>

#include "clock.hpp"
#include "forks.hpp"

namespace tbus::detail {

// Tasks that run one at a time, in order. Guarded by the mutex of the Workers.
struct Lane {
    std::deque<std::function<void()>> tasks;
    bool busy = false;
    // For the tasks to read.
    bool isShared = false;               // nobody else gets its messages
    std::atomic<bool> closed{false};     // only what nobody else gets is still handled
    std::atomic<bool> abandoned{false};  // and not even that
};

// Keeps threads that cannot be joined yet, and joins each once it has finished, or at exit.
class ThreadList {
public:
    template <class Function>
    void start(Function run) {
        auto finished = std::make_shared<std::atomic<bool>>(false);
        std::list<Entry> one(1);
        one.front().finished = finished;
        one.front().thread = std::thread([run = std::move(run), finished] {
            run();
            *finished = true;
        });
        entries_.splice(entries_.end(), one);
    }

    void takeFrom(ThreadList& other) { entries_.splice(entries_.end(), other.entries_); }

    void joinOthers(bool onlyFinished) {
        entries_.remove_if([onlyFinished](Entry& entry) {
            if (entry.owner != Forks::generation()) {
                Forks::keepForever(std::make_shared<std::thread>(std::move(entry.thread)));
                return true;
            }
            if (entry.thread.get_id() == std::this_thread::get_id()) return false;
            if (onlyFinished && !*entry.finished) return false;
            entry.thread.join();
            return true;
        });
    }

    ~ThreadList() {
        joinOthers(false);
        // Only a thread that is inside exit() can be left, and it never returns.
        for (Entry& entry : entries_) entry.thread.detach();
    }

private:
    struct Entry {
        std::thread thread;
        std::shared_ptr<std::atomic<bool>> finished;
        unsigned owner = Forks::generation();
    };

    std::list<Entry> entries_;
};

// Grows to one thread for each lane that is busy at once, so that no lane waits for another.
class Workers : public std::enable_shared_from_this<Workers> {
public:
    // What is constructed first is destroyed last, so the orphans outlive a global client.
    Workers() { orphans(); }

    bool isCurrentThread() const { return current_ == this; }

    void post(const std::shared_ptr<Lane>& lane, std::function<void()> task) {
        Lock lock(mutex_);
        lane->tasks.push_back(std::move(task));
        if (std::exchange(lane->busy, true)) return;
        ++busyLanes_;
        waiting_.push_back(lane);
        if (waiting_.size() <= idleThreads_) return workAdded_.notify_one();
        try {
            threads_.start([self = shared_from_this(), crew = crew_] { self->work(crew); });
        } catch (const std::system_error&) {
            // Out of threads: the lane waits for one that is free.
        }
    }

    void waitUntilIdle(const Lane& lane) {
        Lock lock(mutex_);
        laneDone_.wait(lock, [&] { return !lane.busy; });
    }

    bool waitUntilAllIdle(Time deadline) {
        Lock lock(mutex_);
        return waitUntil(laneDone_, lock, deadline, [&] { return busyLanes_ == 0; });
    }

    bool isIdle() {
        const Lock lock(mutex_);
        return busyLanes_ == 0;
    }

    // Runs what is queued and joins the threads. A later post() starts new ones.
    void drain() {
        ThreadList leaving;
        Lock lock(mutex_);
        const std::size_t ownLanes = isCurrentThread() ? 1 : 0;
        laneDone_.wait(lock, [&] { return busyLanes_ <= ownLanes; });
        leaving.takeFrom(threads_);
        ++crew_;
        idleThreads_ = 0;
        workAdded_.notify_all();
        lock.unlock();
        leaving.joinOthers(false);
        if (!isCurrentThread()) return;
        // A handler is destroying its own client, and a thread cannot join itself.
        const Lock orphansLock(orphans().mutex);
        orphans().threads.joinOthers(true);
        orphans().threads.takeFrom(leaving);
    }

private:
    struct Orphans {
        std::mutex mutex;
        ThreadList threads;
    };

    static Orphans& orphans() {
        static Orphans instance;
        return instance;
    }

    void work(unsigned crew) {
        current_ = this;
        Lock lock(mutex_);
        while (crew == crew_) {
            if (waiting_.empty()) {
                ++idleThreads_;
                workAdded_.wait(lock);
                if (crew == crew_) --idleThreads_;
                continue;
            }
            const std::shared_ptr<Lane> lane = std::move(waiting_.front());
            waiting_.pop_front();
            runTasks(lock, *lane);
        }
    }

    void runTasks(Lock& lock, Lane& lane) {
        while (!lane.tasks.empty()) {
            std::function<void()> task = std::move(lane.tasks.front());
            lane.tasks.pop_front();
            lock.unlock();
            const unsigned owner = Forks::generation();
            task();
            Forks::exitIfInherited(owner);
            task = nullptr;  // what it captured may use the client as it is destroyed
            lock.lock();
        }
        lane.busy = false;
        --busyLanes_;
        laneDone_.notify_all();
    }

    static inline thread_local const Workers* current_ = nullptr;

    std::mutex mutex_;
    std::condition_variable workAdded_;
    std::condition_variable laneDone_;
    std::deque<std::shared_ptr<Lane>> waiting_;
    std::size_t busyLanes_ = 0;
    std::size_t idleThreads_ = 0;
    unsigned crew_ = 0;  // the threads of an earlier crew leave
    ThreadList threads_;
};

}  // namespace tbus::detail
