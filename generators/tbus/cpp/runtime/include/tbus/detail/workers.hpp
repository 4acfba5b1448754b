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
struct TaskQueue {
    std::deque<std::function<void()>> tasks;
    bool busy = false;
    // For the tasks to read.
    bool isShared = false;               // of a shared filter: no other member gets its messages
    std::atomic<bool> closed{false};     // only a shared filter's messages are still handled
    std::atomic<bool> abandoned{false};  // nothing more is handled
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

// A thread pool. It grows to one thread for each busy queue, so that no queue waits for another.
class Workers : public std::enable_shared_from_this<Workers> {
public:
    // What is constructed first is destroyed last, so the orphans outlive a global client.
    Workers() { orphans(); }

    bool isCurrentThread() const { return current_ == this; }

    void post(const std::shared_ptr<TaskQueue>& queue, std::function<void()> task) {
        Lock lock(mutex_);
        queue->tasks.push_back(std::move(task));
        if (std::exchange(queue->busy, true)) return;
        ++busyQueues_;
        waiting_.push_back(queue);
        if (waiting_.size() <= idleThreads_) return workAdded_.notify_one();
        try {
            threads_.start([self = shared_from_this(), epoch = epoch_] { self->work(epoch); });
        } catch (const std::system_error&) {
            // No thread can be started, so the queue waits for one that becomes free.
        }
    }

    void waitUntilIdle(const TaskQueue& queue) {
        Lock lock(mutex_);
        queueDone_.wait(lock, [&] { return !queue.busy; });
    }

    bool waitUntilAllIdle(Time deadline) {
        Lock lock(mutex_);
        return waitUntil(queueDone_, lock, deadline, [&] { return busyQueues_ == 0; });
    }

    bool isIdle() {
        const Lock lock(mutex_);
        return busyQueues_ == 0;
    }

    // Runs what is queued and joins the threads. A later post() starts new ones.
    void drain() {
        ThreadList leaving;
        Lock lock(mutex_);
        const std::size_t ownQueues = isCurrentThread() ? 1 : 0;
        queueDone_.wait(lock, [&] { return busyQueues_ <= ownQueues; });
        leaving.takeFrom(threads_);
        ++epoch_;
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

    void work(unsigned epoch) {
        current_ = this;
        Lock lock(mutex_);
        while (epoch == epoch_) {
            if (waiting_.empty()) {
                ++idleThreads_;
                workAdded_.wait(lock);
                if (epoch == epoch_) --idleThreads_;
                continue;
            }
            const std::shared_ptr<TaskQueue> queue = std::move(waiting_.front());
            waiting_.pop_front();
            runTasks(lock, *queue);
        }
    }

    void runTasks(Lock& lock, TaskQueue& queue) {
        while (!queue.tasks.empty()) {
            std::function<void()> task = std::move(queue.tasks.front());
            queue.tasks.pop_front();
            lock.unlock();
            const unsigned owner = Forks::generation();
            task();
            Forks::exitIfInherited(owner);
            task = nullptr;  // what it captured may use the client as it is destroyed
            lock.lock();
        }
        queue.busy = false;
        --busyQueues_;
        queueDone_.notify_all();
    }

    static inline thread_local const Workers* current_ = nullptr;

    std::mutex mutex_;
    std::condition_variable workAdded_;
    std::condition_variable queueDone_;
    std::deque<std::shared_ptr<TaskQueue>> waiting_;
    std::size_t busyQueues_ = 0;
    std::size_t idleThreads_ = 0;
    unsigned epoch_ = 0;  // drain() increments it, and older threads then exit
    ThreadList threads_;
};

}  // namespace tbus::detail
