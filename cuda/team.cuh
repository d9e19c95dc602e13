// The threads that hold one polynomial, and how they move it between layouts and to memory.
#pragma once

#include "cuda/layout.h"
#include "cuda/ptx.cuh"

namespace jax_he::cuda {

template <class Word, int kCount>
struct alignas(sizeof(Word) * kCount) Vector {
  Word words[kCount];
};

// Shared memory starts with a mailbox and the exchange buffer; a kernel may use what follows.
template <class Word, class S>
class Team {
 public:
  static constexpr bool kClustered = S::kLogCluster > 0;
  static constexpr int kSharedBytes = 16 + S::kExchangeWords * sizeof(Word);

  __device__ Team() {
    if constexpr (kClustered) {
      if (threadIdx.x == 0) open_mailbox(mailbox());
      cluster_arrive();
    }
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
  template <u32 kLayout>
  __device__ static void read(const Word* row, Word (&words)[S::kValues], int begin = 0,
                              int count = S::kValues) {
    constexpr int kRun = vector_words(kLayout);
    row += first_index<kLayout>();
#pragma unroll
    for (int i = begin; i < begin + count; i += kRun) {
      Word run[kRun];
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

  // Each thread asks for one 128-byte line of a row that the team will load later.
  __device__ static void prefetch(const Word* row) {
    constexpr int kLine = 128 / sizeof(Word);
    if (member() * kLine < 1 << S::kLogSize) prefetch_to_l2(row + member() * kLine);
  }

  // A thread writes the slots that it read last, so exchanges in a row need one barrier each.
  template <u32 kFrom, u32 kTo, class A>
  __device__ void exchange(typename A::Value (&v)[S::kValues]) {
    constexpr int kScope = bit_width(kFrom | kTo) - S::kLogValues;
    if constexpr (kFrom == kTo) {
      return;
    } else if constexpr (kScope > S::kLogBlock) {
      exchange_across_blocks<kFrom, kTo, A>(v);
    } else {
      constexpr int kPad = pad_shift(kScope);
      constexpr u32 kTile = bit_range(0, S::kLogTile);
      if constexpr (sizeof(Word) == 4) __syncwarp();  // The padding may differ from the last.
      Word* from = buffer() + padded<kPad>(deposit<~kFrom & kTile>(threadIdx.x));
#pragma unroll
      for (int i = 0; i < S::kValues; ++i) from[padded<kPad>(deposit<kFrom>(i))] = A::to_bits(v[i]);
      synchronize<kScope>();
      const Word* to = buffer() + padded<kPad>(deposit<~kTo & kTile>(threadIdx.x));
#pragma unroll
      for (int i = 0; i < S::kValues; ++i) v[i] = A::from_bits(to[padded<kPad>(deposit<kTo>(i))]);
    }
  }

  // Says that this thread has used all that it read from the buffer, so other blocks may send to
  // it. Every exchange across blocks but a kernel's first needs one such call before it.
  __device__ void invite() const {
    if constexpr (kClustered) cluster_arrive();
  }
  // Answers the constructor's invitation, if the first exchange across blocks will not.
  __device__ void withdraw_invitation() const {
    if constexpr (kClustered) cluster_wait();
  }

  // Needed before exchanging out of another layout than the one last exchanged into.
  __device__ void restart() const { synchronize<least(S::kLogTeam, S::kLogBlock)>(); }

 private:
  __device__ static u64* mailbox() { return shared_memory<u64>(); }
  __device__ static Word* buffer() { return shared_memory<Word>() + 16 / sizeof(Word); }

  static constexpr int vector_words(u32 layout) {
    return 1 << least(trailing_zeros(~layout), S::kLogVector);
  }

  // One word of padding in 16 frees 64-bit words of bank conflicts in every layout. 32-bit words
  // have twice the lanes in flight, and on wide exchanges do better with it bunched. Either way
  // a warp's 512 coefficients keep the same 544 slots.
  static constexpr int pad_shift(int scope) {
    return sizeof(Word) == 8 || S::kLogValues < 4 || scope <= kLogWarp ? 0
                                                                       : (S::kLogSize + 3) % 4 + 1;
  }
  template <int kShift>
  __device__ static constexpr u32 padded(u32 index) {
    return index + (index >> (kShift + 4) << kShift);
  }

  // Waits for the threads whose numbers differ from this one's only in the low `kScope` bits.
  template <int kScope>
  __device__ static void synchronize() {
    if constexpr (kScope <= kLogWarp) {
      __syncwarp();
    } else if constexpr (kScope == S::kLogBlock || S::kLogBlock - kScope > 3) {
      __syncthreads();
    } else {
      sync_group(1 + (threadIdx.x >> kScope), 1 << kScope);
    }
  }

  // Sends each value to the block that holds it next. That block's number is the top thread bits
  // of the new layout, and the slot is the index without them.
  template <u32 kFrom, u32 kTo, class A>
  __device__ void exchange_across_blocks(typename A::Value (&v)[S::kValues]) {
    constexpr u32 kAll = bit_range(0, S::kLogSize);
    constexpr u32 kBlock = deposit<~kTo & kAll>(bit_range(S::kLogBlock, S::kLogCluster));
    constexpr u32 kSlot = kAll & ~kBlock;
    constexpr int kPad = pad_shift(S::kLogTeam);

    cluster_wait();
    if (threadIdx.x == 0) expect_bytes(mailbox(), sizeof(Word) << S::kLogTile);
    const u32 first = unhoisted(first_index<kFrom>());
    const Word* slot = buffer() + padded<kPad>(extract<kSlot>(first));
#pragma unroll
    for (int i = 0; i < S::kValues; ++i) {
      const u32 index = deposit<kFrom>(i), block = extract<kBlock>(first) + extract<kBlock>(index);
      send(address_in_block(slot, block) + sizeof(Word) * padded<kPad>(extract<kSlot>(index)),
           A::to_bits(v[i]), address_in_block(mailbox(), block));
    }
    await_delivery(mailbox(), parity_);
    parity_ ^= 1;
    const Word* to = buffer() + padded<kPad>(extract<kSlot>(first_index<kTo>()));
#pragma unroll
    for (int i = 0; i < S::kValues; ++i)
      v[i] = A::from_bits(to[padded<kPad>(extract<kSlot>(deposit<kTo>(i)))]);
  }

  u32 parity_ = 0;
};

}  // namespace jax_he::cuda
