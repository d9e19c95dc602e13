// The host's stand-in for cuda/ptx.cuh, which documents these.
#pragma once

#include <cuda_runtime.h>

namespace jax_he::cuda {

constexpr bool kCompilingClusters = true;

template <class T>
T* shared_memory() {
  return reinterpret_cast<T*>(emulator::shared_memory());
}

inline void await_earlier_kernels(bool) {}
inline void prefetch_to_l2(const void*, u32 = 0) {}
template <class T>
T opaque(T x) {
  return x;
}
inline u32 unhoisted(u32 x) { return x; }
template <class Step>
void branch_if(bool wanted, Step step) {
  if (wanted) step();
}
inline void sync_group(u32 barrier, u32 threads) { emulator::synchronize(barrier, threads); }

inline u64 split_montgomery(u64 x, u64 a, u64 b, u64 q, u32 minus_inverse, u32) {
  const u128 sum = u128(u32(x)) * a + u128(x >> 32) * b;
  return (sum + u128(u32(sum) * minus_inverse) * q) >> 32;
}

inline u64 short_montgomery(u64 x, u64 q, u32 minus_inverse) {
  return (x + u128(u32(x) * minus_inverse) * q) >> 32;
}

inline u64 chunk_montgomery(const u32 (&chunks)[4], u64 q, u32 minus_inverse) {
  u128 sum = 0;
  for (int i = 0; i < 4; ++i) sum += u128(chunks[i]) << 16 * i;
  return (sum + u128(u32(sum) * minus_inverse) * q) >> 32;
}

inline void multiply_bytes(u32 (&sums)[4], const u32 (&a)[4], u32 b0, u32 b1) {
  const u32 own[6] = {a[0], a[1], a[2], a[3], b0, b1};
  const auto* lanes = reinterpret_cast<const std::uint8_t (*)[6][4]>(emulator::gather_warp(own, 6));
  const int g = threadIdx.x % 32 / 4, t = threadIdx.x % 4;
  for (int i = 0; i < 4; ++i)
    for (int k = 0; k < 32; ++k)
      sums[i] += lanes[4 * g + k / 4 % 4][k / 16 * 2 + i / 2][k % 4] *
                 lanes[4 * (2 * t + i % 2) + k / 4 % 4][4 + k / 16][k % 4];
}

template <class Word, int kCount>
void load_once(const Word* from, Word (&to)[kCount]) {
  if (reinterpret_cast<std::uintptr_t>(from) % sizeof to) std::abort();
  std::memcpy(to, from, sizeof to);
}
inline void load_once_widely(const u64* from, u64 (&to)[1]) { load_once(from, to); }
template <int kCount>
void load_constant(const void* from, u64 (&to)[kCount]) {
  load_once(static_cast<const u64*>(from), to);
}

using emulator::cluster_arrive;
using emulator::cluster_wait;
inline void init_mbarrier(u64* mbarrier) {
  emulator::init_mbarrier(mbarrier - shared_memory<u64>());
}
inline void expect_bytes(u64* mbarrier, u32 bytes) {
  emulator::expect_bytes(mbarrier - shared_memory<u64>(), bytes);
}
inline void await_bytes(u64* mbarrier, u32 parity) {
  emulator::await_bytes(mbarrier - shared_memory<u64>(), parity);
}
inline u32 address_in_block(const void* pointer, u32 block) {
  return block << 24 | (static_cast<const char*>(pointer) - emulator::shared_memory());
}
template <class Word>
void send(u32 address, Word value, u32 mbarrier) {
  emulator::send(address, &value, sizeof value, (mbarrier & 0xffffff) / sizeof(u64));
}
inline void send(u32 address, u64 first, u64 second, u32 mbarrier) {
  send(address, first, mbarrier);
  send(address + sizeof first, second, mbarrier);
}

}  // namespace jax_he::cuda
