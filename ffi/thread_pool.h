// XLA's thread pool as the CPU kernels' workers.
#pragma once

#include <algorithm>
#include <condition_variable>
#include <memory>
#include <mutex>

#include "cpu/run.h"
#include "xla/ffi/api/ffi.h"

namespace jax_he {

class PoolWorkers final : public cpu::Workers {
 public:
  explicit PoolWorkers(xla::ffi::ThreadPool& pool) : pool_(pool) {}

  int count() const override { return std::max<int>(1, pool_.num_threads()); }

  // The handler may itself be running on the pool, so waiting for a task that has not started
  // could deadlock. So the caller works too, and then closes a gate: it waits for the tasks that
  // have started, and those that start later return at once.
  void run(int workers, Task task, void* context) const override {
    if (workers <= 1) return task(context, 0);
    const auto gate = std::make_shared<Gate>();
    for (int worker = 1; worker < workers; ++worker)
      pool_.Schedule([=] {
        if (!gate->enter()) return;
        task(context, worker);
        gate->leave();
      });
    task(context, 0);
    gate->close();
  }

 private:
  class Gate {
   public:
    bool enter() {
      std::lock_guard lock(mutex_);
      inside_ += open_;
      return open_;
    }
    void leave() {
      std::lock_guard lock(mutex_);
      if (--inside_ == 0) empty_.notify_one();
    }
    void close() {
      std::unique_lock lock(mutex_);
      open_ = false;
      empty_.wait(lock, [&] { return inside_ == 0; });
    }

   private:
    std::mutex mutex_;
    std::condition_variable empty_;
    int inside_ = 0;
    bool open_ = true;
  };

  xla::ffi::ThreadPool& pool_;
};

}  // namespace jax_he
