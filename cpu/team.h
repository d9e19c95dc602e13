// Shares loops out among the caller's threads.
#pragma once

#include <algorithm>
#include <atomic>

#include "cpu/kernels.h"
#include "cpu/run.h"

namespace jax_he::cpu {

// Costs count passes over one word, a fraction of a nanosecond each. They only have to tell work
// that repays waking a thread from work that does not.
inline i64 transform_cost(int log_degree) { return i64{log_degree} << log_degree >> 1; }

class Team {
 public:
  explicit Team(const Workers& workers) : Team(workers, workers.count()) {}

  Team at_most(i64 threads) const { return {workers_, int(std::min<i64>(threads_, threads))}; }

  // Calls `body(index, worker)` for each index below `count`. Calls that overlap in time have
  // different `worker`s, all below `count`.
  template <class Body>
  void for_each(i64 count, i64 cost_each, Body body) const {
    const int threads = threads_for(count, cost_each);
    const i64 step = threads == 1 ? count : std::max<i64>(1, kCostPerClaim / cost_each);
    std::atomic<i64> next{0};
    auto claim = [&](int worker) {
      for (i64 first; (first = next.fetch_add(step, std::memory_order_relaxed)) < count;)
        for (i64 index = first; index < std::min(first + step, count); ++index) body(index, worker);
    };
    workers_.run(
        threads, [](void* task, int worker) { (*static_cast<decltype(claim)*>(task))(worker); },
        &claim);
  }

  // Calls `body(outer, begin, count)` for the tiles of `outers` sets of rows.
  template <class Body>
  void for_each_tile(i64 outers, int log_degree, i64 cost_per_coefficient, Body body) const {
    const i64 degree = i64{1} << log_degree, tile = std::min(kTile, degree), tiles = degree / tile;
    for_each(outers * tiles, tile * cost_per_coefficient,
             [&](i64 index, int) { body(index / tiles, index % tiles * tile, tile); });
  }

  // Calls `body(element, slot, team)` for a batch, with `slot_rows` rows of scratch at `slot`.
  // Each thread gets whole elements if that keeps most threads busy. If not, the elements run one
  // after another, each with all the threads as its `team`.
  template <class Body>
  void for_each_element(i64 batch, i64 cost_each, const Scratch& scratch, i64 slot_rows,
                        int log_degree, Body body) const {
    const i64 slots = std::min(batch, scratch.rows / slot_rows);
    if (2 * slots <= threads_ && threads_for(threads_, cost_each / threads_) > slots) {
      for (i64 element = 0; element < batch; ++element) body(element, scratch.data, *this);
      return;
    }
    at_most(slots).for_each(batch, cost_each, [&](i64 element, int worker) {
      body(element, scratch.data + (worker * slot_rows << log_degree), at_most(1));
    });
  }

 private:
  static constexpr i64 kCostPerThread = 1 << 16, kCostPerClaim = 1 << 14;

  Team(const Workers& workers, int threads) : workers_(workers), threads_(threads) {}

  int threads_for(i64 count, i64 cost_each) const {
    return std::max<i64>(1, std::min<i64>({threads_, count, count * cost_each / kCostPerThread}));
  }

  const Workers& workers_;
  int threads_;
};

}  // namespace jax_he::cpu
