// Runs one cluster at a time. Each warp goes as far as it can before the next one starts, and the
// order of the warps alternates, so a missing barrier gives a wrong result.
#include <cuda_runtime.h>
#include <ucontext.h>

#include <cfenv>
#include <cstdio>
#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "cpu/run.h"
#include "cuda/run.h"

namespace emulator {
namespace {

constexpr int kStackBytes = 32 << 10, kGatherWords = 8;
constexpr u64 kMbarrierMark = ~u64{0};

struct Barrier {
  int arrived = 0;
  u32 phase = 0;

  // Returns the phase that this arrival belongs to.
  u32 arrive(int expected) {
    if (++arrived < expected) return phase;
    arrived = 0;
    return phase++;
  }
};

struct Mbarrier {
  Barrier deliveries;
  long bytes_due = 0;
  bool expecting = false;

  void count(long bytes) {
    bytes_due += bytes;
    if (expecting && !bytes_due) expecting = false, ++deliveries.phase;
  }
};

struct Block {
  dim3 index;
  std::vector<char> shared;
  Barrier barriers[16 + 32];
  std::map<int, Mbarrier> mbarriers;
  u32 gathered[32][32 * kGatherWords];
};

struct Fiber {
  ucontext_t context;
  std::unique_ptr<char[]> stack{new char[kStackBytes]};
  Block* block;
  int thread;
  bool done, arrived;
  u32 cluster_phase;
  const Barrier* awaited;  // the fiber sleeps while this barrier is in `awaited_phase`
  u32 awaited_phase;
};

ucontext_t scheduler;
std::vector<Block> blocks;
std::vector<std::unique_ptr<Fiber>> fibers;
Fiber* current;
Barrier cluster_barrier;
const std::function<void()>* running;

void await(const Barrier& barrier, u32 phase) {
  if (barrier.phase != phase) return;
  current->awaited = &barrier, current->awaited_phase = phase;
  swapcontext(&current->context, &scheduler);
}

// Returns whether the fiber could run.
bool resume(Fiber& fiber) {
  if (fiber.done || (fiber.awaited && fiber.awaited->phase == fiber.awaited_phase)) return false;
  current = &fiber, fiber.awaited = nullptr;
  threadIdx = fiber.thread, blockIdx = fiber.block->index;
  swapcontext(&scheduler, &fiber.context);
  return true;
}

void run_cluster(int threads, bool backwards) {
  const int count = threads * blocks.size(), warps = count / 32;
  while (int(fibers.size()) < count) {
    fibers.push_back(std::make_unique<Fiber>());
    getcontext(&fibers.back()->context);
  }
  cluster_barrier = {};
  for (int i = 0; i < count; ++i) {
    Fiber& fiber = *fibers[i];
    fiber.block = &blocks[i / threads], fiber.thread = i % threads;
    fiber.done = fiber.arrived = false, fiber.awaited = nullptr;
    fiber.context.uc_stack = {fiber.stack.get(), 0, kStackBytes};
    fiber.context.uc_link = &scheduler;
    makecontext(&fiber.context, [] { (*running)(), current->done = true; }, 0);
  }
  for (bool progress = true; progress;) {
    progress = false;
    for (int warp = 0; warp < warps; ++warp)
      for (bool moved = true; moved; progress |= moved) {
        moved = false;
        for (int i = 32 * warp; i < 32 * (warp + 1); ++i)
          moved |= resume(*fibers[backwards ? count - 1 - i : i]);
      }
  }
  for (int i = 0; i < count; ++i) require(fibers[i]->done, "deadlock");
}

}  // namespace

void require(bool condition, const char* fault) {
  if (condition) return;
  std::fprintf(stderr, "emulated GPU: %s\n", fault);
  std::abort();
}

void run_grid(dim3 grid, int threads, int shared_bytes, int cluster,
              const std::function<void()>& kernel) {
  static std::mutex turn;
  std::lock_guard lock(turn);
  require(threads % 32 == 0 && threads <= 1024 && shared_bytes <= kSharedBytes &&
              grid.x % cluster == 0 && grid.x && grid.y && grid.z && grid.y < 65536 &&
              grid.z < 65536,
          "invalid launch");
  // XLA's threads flush subnormals to zero, and a GPU does not.
  std::fenv_t callers;
  std::fegetenv(&callers);
  std::fesetenv(FE_DFL_ENV);
  running = &kernel, gridDim = grid, blockDim = threads;
  blocks.resize(cluster);
  bool backwards = false;
  for (u32 z = 0; z < grid.z; ++z)
    for (u32 y = 0; y < grid.y; ++y)
      for (u32 x = 0; x < grid.x; x += cluster, backwards = !backwards) {
        for (int rank = 0; rank < cluster; ++rank) {
          blocks[rank].index = dim3(x + rank, y, z), blocks[rank].mbarriers = {};
          blocks[rank].shared.assign(shared_bytes, char(0xa5));
        }
        run_cluster(threads, backwards);
      }
  std::fesetenv(&callers);
}

char* shared_memory() { return current->block->shared.data(); }

void synchronize(int barrier, int threads) {
  Barrier& chosen = current->block->barriers[barrier];
  await(chosen, chosen.arrive(threads));
}

void cluster_arrive() {
  require(!current->arrived, "two arrivals at the cluster barrier with no wait between them");
  current->arrived = true;
  current->cluster_phase = cluster_barrier.arrive(blockDim.x * blocks.size());
}

void cluster_wait() {
  require(current->arrived, "a wait at the cluster barrier with no arrival before it");
  current->arrived = false;
  await(cluster_barrier, current->cluster_phase);
}

void init_mbarrier(int mbarrier) {
  u64* word = reinterpret_cast<u64*>(shared_memory()) + mbarrier;
  require((mbarrier + 1) * sizeof(u64) <= current->block->shared.size(),
          "an mbarrier outside shared memory");
  *word = kMbarrierMark;
  current->block->mbarriers[mbarrier] = {};
}

void expect_bytes(int mbarrier, u32 bytes) {
  require(reinterpret_cast<u64*>(shared_memory())[mbarrier] == kMbarrierMark,
          "an overwritten mbarrier");
  Mbarrier& chosen = current->block->mbarriers.at(mbarrier);
  chosen.expecting = true;
  chosen.count(bytes);
}

void await_bytes(int mbarrier, u32 parity) {
  const Barrier& deliveries = current->block->mbarriers.at(mbarrier).deliveries;
  if (deliveries.phase % 2 == parity) await(deliveries, deliveries.phase);
}

void send(u32 address, const void* value, u32 bytes, int mbarrier) {
  Block& block = blocks.at(address >> 24);
  require((address & 0xffffff) + bytes <= block.shared.size(), "a store outside shared memory");
  std::memcpy(&block.shared[address & 0xffffff], value, bytes);
  block.mbarriers.at(mbarrier).count(-long{bytes});
}

const u32* gather_warp(const u32* words, int count) {
  u32* gathered = current->block->gathered[current->thread / 32];
  __syncwarp();
  std::copy_n(words, count, gathered + current->thread % 32 * count);
  __syncwarp();
  return gathered;
}

}  // namespace emulator

// The emulated GPU takes the CPU back end's place in the extension.
namespace jax_he::cpu {
#define JAX_HE_EMULATE(Operation, name) \
  void run(const Operation& work, const Workers&) { cuda::run(work, nullptr); }
JAX_HE_OPERATIONS(JAX_HE_EMULATE)
}  // namespace jax_he::cpu
