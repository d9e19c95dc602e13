// Every instruction that CUDA C++ has no plain spelling for. Those that need Hopper do nothing
// on older architectures, where no cluster is ever launched.
#pragma once

#include "jax_he/modular.h"

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 900
#define JAX_HE_HOPPER(...) __VA_ARGS__
#else
#define JAX_HE_HOPPER(...)
#endif

namespace jax_he::cuda {

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 900
constexpr bool kCompilingClusters = false;
#else
constexpr bool kCompilingClusters = true;
#endif

template <class T>
__device__ __forceinline__ T* shared_memory() {
  extern __shared__ __align__(16) unsigned char bytes[];
  return reinterpret_cast<T*>(bytes);
}

// Programmatic dependent launch. Each kernel of an operation but the first may start before the one
// ahead of it has finished. So every kernel calls this, which waits for that, before it touches any
// memory but the operation's tables. If it is `followed` by another kernel of ours, it then lets
// that one start. It must not let one of XLA's start: the assembler can move a read-only load
// (`__ldg`) ahead of the wait, and XLA reads our results with such loads.
__device__ __forceinline__ void await_earlier_kernels(bool followed) {
  JAX_HE_HOPPER(
      asm volatile("{\n .reg .pred p;\n setp.ne.u32 p, %0, 0;\n griddepcontrol.wait;\n"
                   "@p griddepcontrol.launch_dependents;\n}" : : "r"(u32(followed)) : "memory");)
}

// (x0 * a + x1 * b + m * q) / 2^32, for x's halves x0 and x1 and the m below 2^32 that makes the
// division exact. The carry chains let each pair of instructions become one wide multiply-add.
// `zero` must be 0, but not a literal: then the two carries are added in one instruction.
__device__ __forceinline__ u64 split_montgomery(u64 x, u64 a, u64 b, u64 q, u32 minus_inverse,
                                                u32 zero) {
  u64 result;
  asm("{\n .reg .u32 x0, x1, a0, a1, b0, b1, q0, q1, m, s0, s1, s2;\n"
      "mov.b64 {x0, x1}, %1; mov.b64 {a0, a1}, %2; mov.b64 {b0, b1}, %3; mov.b64 {q0, q1}, %4;\n"
      "mul.lo.u32 s0, x0, a0; mul.hi.u32 s1, x0, a0;\n"
      "mad.lo.cc.u32 s0, x1, b0, s0; madc.hi.cc.u32 s1, x1, b0, s1; addc.u32 s2, %6, 0;\n"
      "mul.lo.u32 m, s0, %5;\n"
      "mad.lo.cc.u32 s0, m, q0, s0; madc.hi.cc.u32 s1, m, q0, s1; addc.u32 s2, s2, 0;\n"
      "mad.lo.cc.u32 s1, x0, a1, s1; madc.hi.u32 s2, x0, a1, s2;\n"
      "mad.lo.cc.u32 s1, x1, b1, s1; madc.hi.u32 s2, x1, b1, s2;\n"
      "mad.lo.cc.u32 s1, m, q1, s1; madc.hi.u32 s2, m, q1, s2;\n"
      "mov.b64 %0, {s1, s2};\n}"
      : "=l"(result)
      : "l"(x), "l"(a), "l"(b), "l"(q), "r"(minus_inverse), "r"(zero));
  return result;
}

// (x + m * q) / 2^32, likewise.
__device__ __forceinline__ u64 short_montgomery(u64 x, u64 q, u32 minus_inverse) {
  u64 result;
  asm("{\n .reg .u32 q0, q1, m, s0, s1, s2;\n mov.b64 {s0, s1}, %1; mov.b64 {q0, q1}, %2;\n"
      "mul.lo.u32 m, s0, %3;\n"
      "mad.lo.cc.u32 s0, m, q0, s0; madc.hi.cc.u32 s1, m, q0, s1; addc.u32 s2, 0, 0;\n"
      "mad.lo.cc.u32 s1, m, q1, s1; madc.hi.u32 s2, m, q1, s2;\n"
      "mov.b64 %0, {s1, s2};\n}"
      : "=l"(result)
      : "l"(x), "l"(q), "r"(minus_inverse));
  return result;
}

// (sum_i chunks[i] * 2^(16 i) + m * q) / 2^32, likewise. Needs chunks[2] below 2^32 - 2^16.
__device__ __forceinline__ u64 chunk_montgomery(const u32 (&chunks)[4], u64 q, u32 minus_inverse) {
  u64 result;
  asm("{\n .reg .u32 q0, q1, m, s0, s1, s2;\n mov.b64 {q0, q1}, %5;\n"
      "mad.lo.cc.u32 s0, %2, 65536, %1; madc.hi.u32 s1, %2, 65536, %3;\n"
      "mul.lo.u32 m, s0, %6;\n"
      "mad.lo.cc.u32 s0, m, q0, s0; madc.hi.cc.u32 s1, m, q0, s1; addc.u32 s2, 0, 0;\n"
      "mad.lo.cc.u32 s1, %4, 65536, s1; madc.hi.u32 s2, %4, 65536, s2;\n"
      "mad.lo.cc.u32 s1, m, q1, s1; madc.hi.u32 s2, m, q1, s2;\n"
      "mov.b64 %0, {s1, s2};\n}"
      : "=l"(result)
      : "r"(chunks[0]), "r"(chunks[1]), "r"(chunks[2]), "r"(chunks[3]), "l"(q), "r"(minus_inverse));
  return result;
}

// Loads of twiddles and keys, through the read-only cache. Being volatile keeps them inside a fused
// kernel's loop, where they would otherwise all be hoisted and then spilled.
__device__ __forceinline__ void load_constant(const void* from, u64 (&to)[1]) {
  asm volatile("ld.global.nc.u64 %0, [%1];" : "=l"(to[0]) : "l"(from));
}
__device__ __forceinline__ void load_constant(const void* from, u64 (&to)[2]) {
  asm volatile("ld.global.nc.v2.u64 {%0, %1}, [%2];" : "=l"(to[0]), "=l"(to[1]) : "l"(from));
}

// Returns x, hiding how it was computed, so that it is neither widened nor computed again.
template <class T>
__device__ __forceinline__ T opaque(T x) {
  if constexpr (sizeof x == 4)
    asm("" : "+r"(x));
  else
    asm("" : "+l"(x));
  return x;
}

// Returns x, hiding from the compiler that it is the same each time round a loop.
__device__ __forceinline__ u32 unhoisted(u32 x) {
  asm volatile("" : "+r"(x));
  return x;
}

// Runs `step` if `wanted`, behind a real branch. A plain `if` would become predicated instructions,
// which use issue slots even when they are off. A loop of unknown length cannot be predicated.
template <class Step>
__device__ __forceinline__ void branch_if(bool wanted, Step step) {
#pragma unroll 1
  for (u32 left = unhoisted(wanted); left; --left) step();
}

// The warp's tensor-core product of bytes, sums += a[16 x 32] * b[32 x 8], from Ampere on. With
// four bytes to a word, lane 4g + t holds:
//   a[0], a[1]   columns 4t to 4t + 3 of rows g and g + 8
//   a[2], a[3]   the same, 16 columns further on
//   b0, b1       rows 4t to 4t + 3 of column g, and the same 16 rows further on
//   sums         columns 2t and 2t + 1 of row g, then of row g + 8
__device__ __forceinline__ void multiply_bytes(u32 (&sums)[4], const u32 (&a)[4], u32 b0, u32 b1) {
#if __CUDA_ARCH__ >= 800
  asm("mma.sync.aligned.m16n8k32.row.col.s32.u8.u8.s32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, "
      "{%8, %9}, {%0, %1, %2, %3};"
      : "+r"(sums[0]), "+r"(sums[1]), "+r"(sums[2]), "+r"(sums[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
#endif
}

// Waits for `threads` threads, which are whole warps, at barrier 1 to 15.
__device__ __forceinline__ void sync_group(u32 barrier, u32 threads) {
  asm volatile("bar.sync %0, %1;" ::"r"(barrier), "r"(threads) : "memory");
}

__device__ __forceinline__ void prefetch_to_l2(const void* address) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

// The same for a whole range, in one instruction. Both its ends must be multiples of 16.
__device__ __forceinline__ void prefetch_to_l2(const void* address, u32 bytes) {
  JAX_HE_HOPPER(
      asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(address), "r"(bytes));)
}

// Loads for data that is read once, which leave L1 to the twiddles.
__device__ __forceinline__ void load_once(const u32* from, u32 (&to)[1]) {
  asm volatile("ld.global.L1::no_allocate.u32 %0, [%1];" : "=r"(to[0]) : "l"(from));
}
__device__ __forceinline__ void load_once(const u32* from, u32 (&to)[2]) {
  asm volatile("ld.global.L1::no_allocate.v2.u32 {%0, %1}, [%2];"
               : "=r"(to[0]), "=r"(to[1])
               : "l"(from));
}
__device__ __forceinline__ void load_once(const u32* from, u32 (&to)[4]) {
  asm volatile("ld.global.L1::no_allocate.v4.u32 {%0, %1, %2, %3}, [%4];"
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
               : "l"(from));
}
__device__ __forceinline__ void load_once(const u64* from, u64 (&to)[1]) {
  asm volatile("ld.global.L1::no_allocate.u64 %0, [%1];" : "=l"(to[0]) : "l"(from));
}
__device__ __forceinline__ void load_once(const u64* from, u64 (&to)[2]) {
  asm volatile("ld.global.L1::no_allocate.v2.u64 {%0, %1}, [%2];"
               : "=l"(to[0]), "=l"(to[1])
               : "l"(from));
}

// The same, and brings the 256 bytes around it into L2.
__device__ __forceinline__ void load_once_widely(const u64* from, u64 (&to)[1]) {
#if __CUDA_ARCH__ >= 800
  asm volatile("ld.global.L1::no_allocate.L2::256B.u64 %0, [%1];" : "=l"(to[0]) : "l"(from));
#else
  load_once(from, to);
#endif
}

// The two halves of a cluster-wide barrier. They order no memory.
__device__ __forceinline__ void cluster_arrive() {
  JAX_HE_HOPPER(asm volatile("barrier.cluster.arrive.relaxed.aligned;" :: : "memory");)
}
__device__ __forceinline__ void cluster_wait() {
  JAX_HE_HOPPER(asm volatile("barrier.cluster.wait.aligned;" :: : "memory");)
}

__device__ __forceinline__ u32 shared_address(const void* pointer) {
  return u32(__cvta_generic_to_shared(pointer));
}

// An mbarrier is a barrier in shared memory. Ours count the bytes that other blocks send to this
// one: a phase ends when as many have come as `expect_bytes` announced.
__device__ __forceinline__ void init_mbarrier(u64* mbarrier) {
  JAX_HE_HOPPER(asm volatile("mbarrier.init.shared::cta.b64 [%0], 1;\n"
                             "fence.mbarrier_init.release.cluster;" ::"r"(
                                 shared_address(mbarrier)) : "memory");)
}

__device__ __forceinline__ void expect_bytes(u64* mbarrier, u32 bytes) {
  JAX_HE_HOPPER(asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(
                                 shared_address(mbarrier)),
                             "r"(bytes) : "memory");)
}

// Waits for the end of the phase with this parity: 0 for the first, then alternating.
__device__ __forceinline__ void await_bytes(u64* mbarrier, u32 parity) {
  JAX_HE_HOPPER(asm volatile("{\n .reg .pred done;\n retry:\n"
                             "mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;\n"
                             "@!done bra retry;\n}" ::"r"(shared_address(mbarrier)),
                             "r"(parity) : "memory");)
}

// The address that `pointer` has in another block of the cluster.
__device__ __forceinline__ u32 address_in_block(const void* pointer, u32 block) {
  u32 address = 0;
  JAX_HE_HOPPER(
      asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(address) : "r"(shared_address(pointer)),
          "r"(block));)
  return address;
}

// Stores to another block's shared memory, and counts the bytes in that block's mbarrier.
__device__ __forceinline__ void send(u32 address, u32 value, u32 mbarrier) {
  JAX_HE_HOPPER(
      asm volatile(
          "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.b32 [%0], %1, [%2];" : : "r"(
              address),
          "r"(value), "r"(mbarrier) : "memory");)
}
__device__ __forceinline__ void send(u32 address, u64 value, u32 mbarrier) {
  JAX_HE_HOPPER(
      asm volatile(
          "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.b64 [%0], %1, [%2];" : : "r"(
              address),
          "l"(value), "r"(mbarrier) : "memory");)
}
__device__ __forceinline__ void send(u32 address, u64 first, u64 second, u32 mbarrier) {
  JAX_HE_HOPPER(asm volatile("st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v2.b64 "
                             "[%0], {%1, %2}, [%3];" : : "r"(address),
                             "l"(first), "l"(second), "r"(mbarrier) : "memory");)
}

}  // namespace jax_he::cuda
