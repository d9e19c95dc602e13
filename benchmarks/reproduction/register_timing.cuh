// Times a method of arithmetic in registers: on the GPU under nvcc, and otherwise on one core.
#pragma once

#include <cstdio>
#include <cstdlib>
#include <ctime>
#include <string>
#include <vector>

#include "jax_he/modular.h"

namespace jax_he::bench {

constexpr int kChainsPerThread = 4, kChains = 1 << 12, kRounds = 9;

inline int bit_length(u64 x) { return 64 - __builtin_clzll(x); }

[[noreturn]] inline void fail(const std::string& why) {
  std::fprintf(stderr, "%s\n", why.c_str());
  std::exit(1);
}

template <class Method>
struct Chain {
  typename Method::Value value;
  typename Method::Factor factor;
};

// Multiplies each of a thread's values by its factor `steps` times, in registers.
template <class Method>
JAX_HE_INLINE void advance(const Method& method, const Chain<Method>* chains, int steps,
                           Chain<Method>* results) {
  Chain<Method> own[kChainsPerThread];
  for (int i = 0; i < kChainsPerThread; ++i) own[i] = chains[i];
  for (int step = 0; step < steps; ++step)
#pragma unroll
    for (auto& chain : own) chain.value = method.multiply(chain.value, chain.factor);
  for (int i = 0; i < kChainsPerThread; ++i) results[i] = own[i];
}

#ifdef __CUDACC__

// Every chain runs this many times over, which makes several waves of blocks on the largest cards.
constexpr int kCopies = 1 << 10, kBlock = 256;

inline void check(cudaError_t status) {
  if (status != cudaSuccess) fail(std::string("CUDA failed: ") + cudaGetErrorString(status));
}

// Each copy writes the same results, after the chains.
template <class Method>
__global__ void advance_all(Method method, Chain<Method>* chains, int steps) {
  chains += (blockIdx.x * kBlock + threadIdx.x) * kChainsPerThread;
  advance(method, chains, steps, chains + kChains);
}

// Returns the seconds that the arithmetic took for one copy.
template <class Method>
double run(const Method& method, std::vector<Chain<Method>>& chains, int steps) {
  const size_t bytes = chains.size() * sizeof chains[0];
  Chain<Method>* on_device;
  cudaEvent_t start, stop;
  float milliseconds;
  check(cudaMalloc(&on_device, 2 * bytes));
  check(cudaEventCreate(&start));
  check(cudaEventCreate(&stop));
  check(cudaMemcpy(on_device, chains.data(), bytes, cudaMemcpyHostToDevice));
  check(cudaEventRecord(start));
  advance_all<<<dim3(kChains / kChainsPerThread / kBlock, kCopies), kBlock>>>(method, on_device,
                                                                              steps);
  check(cudaGetLastError());
  check(cudaEventRecord(stop));
  check(cudaMemcpy(chains.data(), on_device + kChains, bytes, cudaMemcpyDeviceToHost));
  check(cudaEventSynchronize(stop));
  check(cudaEventElapsedTime(&milliseconds, start, stop));
  check(cudaEventDestroy(start));
  check(cudaEventDestroy(stop));
  check(cudaFree(on_device));
  return 1e-3 * milliseconds / kCopies;
}

#else

template <class Method>
double run(const Method& method, std::vector<Chain<Method>>& chains, int steps) {
  const std::clock_t start = std::clock();
  for (int i = 0; i < kChains; i += kChainsPerThread)
    advance(method, &chains[i], steps, &chains[i]);
  return double(std::clock() - start) / CLOCKS_PER_SEC;
}

#endif

inline void report(const char* name, u64 q, double seconds, double count_in_chain) {
  std::printf("%s\t%llu\t%g\n", name, static_cast<unsigned long long>(q),
              1e9 * seconds / kChains / count_in_chain);
}

}  // namespace jax_he::bench
