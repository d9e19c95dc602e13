// The threads that hold one polynomial, and how they move it between layouts and to memory.
//
// An exchange changes the layout (see layout.h): each thread writes its values to shared memory,
// and reads back those that it holds next. In a cluster, threads write straight into other blocks'
// shared memory, which takes two synchronisations:
//
// 1. Before a block is written to, it must have finished reading its buffer. Each thread says so by
//    arriving at the cluster's barrier, and the writers wait at that barrier.
// 2. Before a block reads, all its values must have come. Its mbarrier counts their bytes.
#pragma once

#include "cuda/layout.h"
#include "cuda/ptx.cuh"

namespace jax_he::cuda {

template <class Word, int kCount>
struct alignas(sizeof(Word) * kCount) Vector {
  Word words[kCount];
};

// Shared memory starts with a buffer for each polynomial that the team exchanges at once. In a
// cluster each has an mbarrier. A kernel may use what follows.
template <class Word, class S>
class Team {
 public:
  static constexpr bool kClustered = S::kLogCluster > 0;
  static constexpr int kBufferBytes = S::kExchangeWords * sizeof(Word) >> S::kCompact;
  // A buffer's last word is padding. If that has 64 bits, it holds the mbarrier, and two blocks of
  // the tensor product then just fit the 100 KiB of a multiprocessor in the GeForce cards.
  static constexpr bool kAppendsMbarriers = kClustered && sizeof(Word) == 4;
  static constexpr int kSharedBytes = S::kPolys * (kBufferBytes + kAppendsMbarriers * sizeof(u64));
  // The compiler moves nothing across a cluster's barrier. If an inverse transform waits there one
  // stage before the exchange, it can send each value as soon as that is ready.
  static constexpr bool kInverseWaitsEarly = kClustered && sizeof(Word) == 8;
  static_assert(S::kPolys <= 2);

  // The buffers start free, so the threads can arrive at the cluster's barrier at once. A kernel
  // that starts with an inverse transform passes false, since that transform arrives by itself.
  __device__ explicit Team(bool arrives) {
    if (kClustered && threadIdx.x < S::kPolys) init_mbarrier(mbarrier(threadIdx.x));
    if (arrives) arrive_at_barrier();
  }

  // Teams are numbered along x, and in a block that has several, by its high thread bits.
  __device__ static i64 number() {
    if constexpr (S::kLogTeamsPerBlock == 0) return blockIdx.x >> S::kLogCluster;
    return (i64(blockIdx.x) << S::kLogTeamsPerBlock) + (threadIdx.x >> S::kLogTeam);
  }
  __device__ static u32 member() {
    return (blockIdx.x << S::kLogBlock | threadIdx.x) & bit_range(0, S::kLogTeam);
  }
  // The index of the coefficient in register 0. Register i adds `deposit<kLayout>(i)`.
  template <u32 kLayout>
  __device__ static u32 first_index() {
    return deposit<~kLayout & bit_range(0, S::kLogSize)>(member());
  }

  // Loads the words of `count` registers from `begin` on, which are whole vectors.
  template <u32 kLayout, bool kCached = false>
  __device__ static void read(const Word* row, Word (&words)[S::kValues], int begin = 0,
                              int count = S::kValues) {
    constexpr int kRun = vector_words(kLayout);
    row += first_index<kLayout>();
#pragma unroll
    for (int i = begin; i < begin + count; i += kRun) {
      Word run[kRun];
      if constexpr (kCached)
        load_constant(row + deposit<kLayout>(i), run);
      else if constexpr (sizeof(Word) == 8 && kRun == 1 && S::kLogTeam < 4)  // less than a line
        load_once_widely(row + deposit<kLayout>(i), run);
      else
        load_once(row + deposit<kLayout>(i), run);
#pragma unroll
      for (int k = 0; k < kRun; ++k) words[i + k] = run[k];
    }
  }

  // Calls `take(i, word)` for each register, with at most `kAtOnce` words waiting.
  template <u32 kLayout, int kAtOnce = S::kValues, class Take>
  __device__ static void load(const Word* row, Take take) {
    constexpr int kCount = least(kAtOnce, S::kValues);
    Word words[S::kValues];
#pragma unroll
    for (int begin = 0; begin < S::kValues; begin += kCount) {
      read<kLayout>(row, words, begin, kCount);
#pragma unroll
      for (int i = begin; i < begin + kCount; ++i) take(i, words[i]);
    }
  }

  // Stores `give(i)` for each register.
  template <u32 kLayout, class Give>
  __device__ static void store(Word* row, Give give) {
    constexpr int kRun = vector_words(kLayout);
    row += first_index<kLayout>();
#pragma unroll
    for (int i = 0; i < S::kValues; i += kRun) {
      Vector<Word, kRun> run;
#pragma unroll
      for (int k = 0; k < kRun; ++k) run.words[k] = give(i + k);
      *reinterpret_cast<Vector<Word, kRun>*>(row + deposit<kLayout>(i)) = run;
    }
  }

  // Each thread prefetches one 128-byte line of a row that the team will load later.
  __device__ static void prefetch(const Word* row) {
    constexpr int kLine = 128 / sizeof(Word);
    if (member() * kLine < 1 << S::kLogSize) prefetch_to_l2(row + member() * kLine);
  }

  // Finds the team that starts `distance` after this one, in the order of the grid. If there is
  // one, one thread calls `visit(team, y)`, where y is its blockIdx.y.
  template <class Visit>
  __device__ static void for_later_team(u32 distance, Visit visit) {
    static_assert(S::kLogTeamsPerBlock == 0);
    if (threadIdx.x) return;
    const u32 teams = gridDim.x >> S::kLogCluster;
    u32 team = number() + distance, y = blockIdx.y;
#pragma unroll 1
    for (; team >= teams && y < gridDim.y; team -= teams) ++y;
    if (y < gridDim.y) visit(i64(team), int(y));
  }

  // One thread prefetches its block's share of a row that a later team will load.
  __device__ static void prefetch_for_later(const Word* row) {
    if (threadIdx.x == 0)
      prefetch_to_l2(row + (member() << S::kLogValues), sizeof(Word) << S::kLogTile);
  }

  // Moves one or two polynomials to another layout.
  template <u32 kFrom, u32 kTo, class A, class... Values>
  __device__ void exchange(Values&... v) {
    if constexpr (S::kCompact) {
      if constexpr (kFrom != kTo) exchange_in_halves<kFrom, kTo, A>(v...);
    } else if constexpr (sizeof...(v) == 2 && sizeof(Word) == 4) {
      exchange_as_one<kFrom, kTo>(v...);
    } else {
      int sent = 0, received = 0;
      (put<kFrom, kTo, A>(v, sent++), ...);
      (get<kFrom, kTo, A>(v, received++), ...);
    }
  }

  // The two halves of an exchange, for polynomial number `poly`. In `put` a thread writes the slots
  // that it read last, so only `get` needs a block's barrier. Only polynomial 0 waits at it, so
  // both polynomials must be put before either is got.
  template <u32 kFrom, u32 kTo, class A>
  __device__ void put(const typename A::Value (&v)[S::kValues], int poly) {
    using Route = Team::Route<kFrom, kTo>;
    using Slot = decltype(A::to_bits(v[0]));
    if constexpr (Route::kCrossesBlocks) {
      if (poly == 0 && (kFrom > kTo || !kInverseWaitsEarly)) wait_at_barrier();
      if (threadIdx.x == 0) expect_bytes(mbarrier(poly), sizeof(Slot) << S::kLogTile);
      const u32 first = unhoisted(first_index<kFrom>());
#pragma unroll
      for (int i = 0; i < S::kValues; i += 1 + Route::kSendsTwo) {
        const u32 index = deposit<kFrom>(i), block = Route::block(first) + Route::block(index);
        const auto send_to_slot = [&](auto... words) {
          send(address_in_block(buffer<Slot>(poly) + Route::slot(first), block) +
                   sizeof(Slot) * Route::slot(index),
               words..., address_in_block(mbarrier(poly), block));
        };
        if constexpr (Route::kSendsTwo)
          send_to_slot(A::to_bits(v[i]), A::to_bits(v[i + 1]));
        else
          send_to_slot(A::to_bits(v[i]));
      }
    } else if constexpr (kFrom != kTo) {
      __syncwarp();  // The padding may differ from the last exchange's.
      Slot* slots = buffer<Slot>(poly) + Route::template first_slot<kFrom>();
#pragma unroll
      for (int i = 0; i < S::kValues; ++i) slots[Route::slot(deposit<kFrom>(i))] = A::to_bits(v[i]);
    }
  }
  template <u32 kFrom, u32 kTo, class A>
  __device__ void get(typename A::Value (&v)[S::kValues], int poly) {
    using Route = Team::Route<kFrom, kTo>;
    if constexpr (kFrom != kTo) {
      if constexpr (Route::kCrossesBlocks) {
        await_bytes(mbarrier(poly), parities_[poly]);
        parities_[poly] ^= 1;
      } else if (poly == 0) {
        synchronize<Route::kScope>();
      }
      const auto* slots =
          buffer<decltype(A::to_bits(v[0]))>(poly) + Route::template first_slot<kTo>();
#pragma unroll
      for (int i = 0; i < S::kValues; ++i) v[i] = A::from_bits(slots[Route::slot(deposit<kTo>(i))]);
    }
  }

  // Moves a polynomial across blocks through the second buffer, which must be free.
  template <u32 kFrom, u32 kTo, class A>
  __device__ void exchange_in_spare(typename A::Value (&v)[S::kValues]) {
    static_assert(kInverseWaitsEarly, "`put` waits only for the first buffer");
    put<kFrom, kTo, A>(v, 1);
    get<kFrom, kTo, A>(v, 1);
  }

  // Arrives at the cluster's barrier, to say that this thread has used all that it read from the
  // buffer, so other blocks may write there. Every exchange across blocks needs one arrival first.
  __device__ void arrive_at_barrier() const {
    if constexpr (kClustered) cluster_arrive();
  }
  __device__ void wait_at_barrier() const { cluster_wait(); }

  // A barrier for when the next exchange starts from another layout than the last one ended in, as
  // when a new transform begins. Threads then write slots that others may still be reading.
  __device__ void restart() const { synchronize<least(S::kLogTeam, S::kLogBlock)>(); }
  // A barrier between exchanging two polynomials of 32-bit words as one, and exchanging a single
  // one. Its slots belonged to other threads before, and perhaps to another team.
  __device__ void end_paired_exchanges() const {
    if constexpr (S::kLogTeam > 0) __syncthreads();
  }

 private:
  __device__ static u64* mbarrier(int poly) {
    constexpr int kWords = kBufferBytes / sizeof(u64);
    return shared_memory<u64>() +
           (kAppendsMbarriers ? S::kPolys * kWords + poly : (poly + 1) * kWords - 1);
  }
  template <class Slot>
  __device__ static Slot* buffer(int poly) {
    return shared_memory<Slot>() + poly * S::kExchangeWords;
  }

  // Stands for an arithmetic, in exchanges of mere bits.
  template <class Slot>
  struct Bits {
    using Value = Slot;
    __device__ static Slot to_bits(Slot x) { return x; }
    __device__ static Slot from_bits(Slot x) { return x; }
  };

  // The words' low halves go first, and then the high ones through the same slots.
  template <u32 kFrom, u32 kTo, class A>
  __device__ void exchange_in_halves(typename A::Value (&v)[S::kValues]) {
    u32 halves[2][S::kValues];
#pragma unroll
    for (int i = 0; i < S::kValues; ++i)
      halves[0][i] = A::to_bits(v[i]), halves[1][i] = A::to_bits(v[i]) >> 32;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      if (half) synchronize<Route<kFrom, kTo>::kScope>();
      put<kFrom, kTo, Bits<u32>>(halves[half], 0);
      get<kFrom, kTo, Bits<u32>>(halves[half], 0);
    }
#pragma unroll
    for (int i = 0; i < S::kValues; ++i)
      v[i] = A::from_bits(u64(halves[1][i]) << 32 | halves[0][i]);
  }

  // Two polynomials of 32-bit words move in half the instructions as one of 64-bit words, which
  // spreads over both buffers.
  template <u32 kFrom, u32 kTo>
  __device__ void exchange_as_one(u32 (&a)[S::kValues], u32 (&b)[S::kValues]) {
    u64 both[S::kValues];
#pragma unroll
    for (int i = 0; i < S::kValues; ++i) both[i] = u64(b[i]) << 32 | a[i];
    put<kFrom, kTo, Bits<u64>>(both, 0);
    get<kFrom, kTo, Bits<u64>>(both, 0);
#pragma unroll
    for (int i = 0; i < S::kValues; ++i) a[i] = both[i], b[i] = both[i] >> 32;
  }

  static constexpr int vector_words(u32 layout) {
    return 1 << least(trailing_zeros(~layout), S::kLogVector);
  }

  // Where an exchange puts each coefficient. `block` is the block that holds it next: the index
  // bits that are the top thread bits of the new layout. `slot` is its place in that block's
  // buffer: its other index bits, with padding.
  template <u32 kFrom, u32 kTo>
  struct Route {
    // Threads that swap values have numbers that differ only in this many low bits.
    static constexpr int kScope = bit_width(kFrom | kTo) - S::kLogValues;
    static constexpr bool kCrossesBlocks = kFrom != kTo && kScope > S::kLogBlock;
    static constexpr u32 kBlock =
        kCrossesBlocks ? deposit<~kTo>(bit_range(S::kLogBlock, S::kLogCluster)) : 0;

    // Padding avoids bank conflicts: 2^kLogPadding spare words follow every 16 * 2^kLogPadding.
    // Within a warp that is one word in 16. Wider exchanges pad in longer runs, since stores to
    // another block are much slower unless they fill aligned sectors. Either way a warp's 512
    // coefficients keep the same 544 slots. An inverse transform's exchange across blocks needs no
    // padding. With 32 values to a thread, two words in 64 serve every exchange.
    static constexpr bool kPads = !kCrossesBlocks || kFrom > kTo;
    static constexpr int kLogPadding =
        S::kLogValues < 4 || kScope <= kLogWarp ? 0 : (S::kLogSize + 3) % 4 + 1;
    // With 32 values, that unpadded exchange sends 16 bytes at a time. Neighbouring registers
    // differ in index bit 6, which becomes the slot's lowest.
    static constexpr bool kSendsTwo = !kPads && S::kLogValues == 5;
    static_assert(!kSendsTwo || (deposit<kFrom>(1) == 64 && !(kBlock & 127)));

    __device__ static constexpr u32 block(u32 index) { return extract<kBlock>(index); }
    __device__ static constexpr u32 slot(u32 index) {
      index = extract<bit_range(0, S::kLogTile + S::kLogCluster) & ~kBlock>(index);
      if (kSendsTwo) return (index & ~127u) | (index & 63) << 1 | (index >> 6 & 1);
      if (S::kLogValues == 5) return index + (index >> 6 << 1);
      return index + kPads * (index >> (kLogPadding + 4) << kLogPadding);
    }
    template <u32 kLayout>
    __device__ static u32 first_slot() {
      return slot(
          deposit<~kLayout & ~kBlock & bit_range(0, S::kLogTile + S::kLogCluster)>(threadIdx.x));
    }
  };

  // Waits for the threads whose numbers differ from this one's only in the low `kScope` bits. A
  // barrier whose number is computed at run time reserves all 16 of the block's, and then only four
  // blocks fit a multiprocessor. So shapes that need more wait for the whole block.
  template <int kScope>
  __device__ static void synchronize() {
    if constexpr (kScope <= kLogWarp) {
      __syncwarp();
    } else if constexpr (kScope == S::kLogBlock || S::kLogBlock - kScope > 3 || S::kMinBlocks > 4) {
      __syncthreads();
    } else {
      sync_group(1 + (threadIdx.x >> kScope), 1 << kScope);
    }
  }

  u32 parities_[S::kPolys] = {};
};

}  // namespace jax_he::cuda
