// Times and checks modular products by the reductions of Shivdikar et al.'s Figure 4, and by ours.
//
//   reductions STEPS MODULUS...
//
// prints "name <tab> modulus <tab> nanoseconds per product" for each method that takes the modulus.
//
//   reductions butterflies STEPS MODULUS
//
// prints the same for a butterfly: ours with that modulus, and Wang et al.'s with 2^64 - 2^32 + 1.
//
// Built by nvcc it runs on the GPU; built as C++ it runs the same arithmetic on one core.
#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <ctime>
#include <random>
#include <string>
#include <type_traits>
#include <vector>

#include "jax_he/modular.h"

namespace {

using namespace jax_he;

constexpr int kChainsPerThread = 4, kChains = 1 << 12, kRounds = 9;

int bit_length(u64 x) { return 64 - __builtin_clzll(x); }

[[noreturn]] void fail(const std::string& why) {
  std::fprintf(stderr, "%s\n", why.c_str());
  std::exit(1);
}

// A method takes a Value and a Factor in [0, q), with q of at most kMaxBits, and returns [0, q).
template <class Word>
struct OnWords {
  using Value = Word;
  using Factor = Word;
  using Wide = std::conditional_t<sizeof(Word) == 4, u64, u128>;
  static constexpr int kWordBits = 8 * sizeof(Word), kMaxBits = kWordBits - 2;

  Word q;

  explicit OnWords(u64 q) : q(q) {}
  Factor factor(u64 w) const { return w; }
};

template <class Word>
struct Remainder : OnWords<Word> {
  using OnWords<Word>::OnWords;

  JAX_HE_INLINE Word multiply(Word x, Word w) const {
    return typename Remainder::Wide(x) * w % this->q;
  }
};

// For q of m bits, the product keeps its leading m + kKept bits and the ratio has m + kExtra + 1.
// Classical Barrett's quotient can be short by two. With the longer operands of the others it is
// short by at most one.
template <class Word, int kKept, int kExtra>
struct Barrett : OnWords<Word> {
  using Wide = typename OnWords<Word>::Wide;
  static constexpr int kMaxBits = 8 * sizeof(Word) - std::max(2, kExtra + 1);

  int bits;
  Word ratio;

  explicit Barrett(u64 q)
      : OnWords<Word>(q), bits(bit_length(q)), ratio((u128(1) << (2 * bits + kExtra)) / q) {}

  JAX_HE_INLINE Word multiply(Word x, Word w) const {
    const Wide product = Wide(x) * w;
    const Word q = this->q, leading = product >> (bits - kKept);
    Word rest = Word(product) - Word(Wide(leading) * ratio >> (bits + kKept + kExtra)) * q;
    if constexpr (kExtra == 0) rest = fold(rest, Word(2 * q));
    return fold(rest, q);
  }
};

// What jax-he's elementwise kernels use when neither operand is a constant.
struct TwoWordBarrett : OnWords<u64> {
  Limb limb{};

  explicit TwoWordBarrett(u64 q) : OnWords(q) {
    const u128 ratio = ~u128(0) / q;  // An odd q does not divide 2^128.
    limb.q = q, limb.ratio_high = ratio >> 64, limb.ratio_low = ratio;
  }
  JAX_HE_INLINE u64 multiply(u64 x, u64 w) const { return mul_mod(x, w, limb); }
};

// `Harvey::multiply` of cuda/arithmetic.cuh, then made a residue. Here the factor makes up for the
// division by the radix, which in a fused product the inverse transform does at no cost.
template <class Word>
struct ByMontgomery : OnWords<Word> {
  Word inverse;

  explicit ByMontgomery(u64 q) : OnWords<Word>(q), inverse(q) {
    for (int bits = 3; bits < this->kWordBits; bits *= 2) inverse *= 2 - this->q * inverse;
  }
  Word factor(u64 w) const { return (u128(w) << this->kWordBits) % this->q; }

  JAX_HE_INLINE Word multiply(Word x, Word w) const {
    const auto product = typename ByMontgomery::Wide(x) * w;
    Word low = product;
    // Or the compiler would find w * inverse once for the chain, as only a constant factor allows.
#ifdef __CUDA_ARCH__
    if constexpr (sizeof(Word) == 8) asm("" : "+l"(low));
    if constexpr (sizeof(Word) == 4)
#endif
      asm("" : "+r"(low));
    const Word high = product >> this->kWordBits, q = this->q;
    return fold(Word(high + q - mul_high(Word(low * inverse), q)), q);
  }
};

// Only for a factor that is known beforehand, such as a twiddle.
template <class Word>
struct ByShoup : OnWords<Word> {
  using OnWords<Word>::OnWords;
  using Factor = Shoup<Word>;

  Factor factor(u64 w) const { return {Word(w), Word((u128(w) << this->kWordBits) / this->q)}; }
  JAX_HE_INLINE Word multiply(Word x, Factor w) const {
    return fold(Word(x * w.value - mul_high(x, w.quotient) * this->q), this->q);
  }
};

// `Float50::scale` of cuda/arithmetic.cuh, then made a residue. The quotient is below 2^50, so its
// roundings leave it within 3/4 of the true one.
struct ByFloat64 {
  using Value = double;
  using Factor = double;
  static constexpr int kMaxBits = 50;

  double q, reciprocal;

  explicit ByFloat64(u64 q) : q(q), reciprocal(1.0 / q) {}
  Factor factor(u64 w) const { return w; }
  JAX_HE_INLINE double centre(double x) const {
    constexpr double kRound = 0x1.8p52;
    return fma(kRound - fma(x, reciprocal, kRound), q, x);
  }
  JAX_HE_INLINE double scale(double x, double w) const {
    const double high = x * w;
    return centre(high) + fma(x, w, -high);
  }
  JAX_HE_INLINE double multiply(double x, double w) const {
    const double rest = scale(x, w);
    return rest + (rest < 0 ? q : 0);
  }
};

// A method of butterflies takes (x, y) to (x + w * y, x - w * y), this many times in a step.
constexpr int kStages = 4;

template <class Word>
struct Pair {
  Word x, y;
};

// `Float50::forward` at 50 bits, with its reduction before every fourth stage. Values stay below
// 3.8q in magnitude, as cuda/arithmetic.cuh shows.
struct Float64Butterflies {
  using Value = Pair<double>;
  using Factor = double;

  ByFloat64 field;
  u64 q;

  explicit Float64Butterflies(u64 q) : field(q), q(q) {}
  u64 twiddle(u64 drawn) const { return drawn; }
  Factor factor(u64 w) const { return i64(w > q / 2 ? w - q : w); }
  u64 residue(double x) const { return (i64(x) + 4 * q) % q; }

  JAX_HE_INLINE Value multiply(Value v, double w) const {
    v.x = field.centre(v.x);
    for (int stage = 0; stage < kStages; ++stage) {
      const double product = field.scale(v.y, w);
      v = {v.x + product, v.x - product};
    }
    return v;
  }
};

// Modulo q = 2^64 - 2^32 + 1, where 2^64 is 2^32 - 1 and 2^96 is -1. Values are any 64-bit words.
// Within a transform of up to 64 points, every twiddle is a power of two: kShift stands for those
// by the cheapest kind, which is below 2^32. With kShift 0 the twiddle is any residue.
template <int kShift>
struct SolinasButterflies {
  using Value = Pair<u64>;
  using Factor = u64;
  static constexpr u64 kWrap = 0xffffffff, q = 0 - kWrap;

  u32 ones = kWrap;  // As a constant, nvcc would split each wide product with it in two.

  u64 twiddle(u64 drawn) const { return kShift ? u64{1} << kShift : drawn; }
  Factor factor(u64 w) const { return w; }
  u64 residue(u64 x) const { return x % q; }

#ifdef __CUDA_ARCH__
  // These two take any x, and y below q. nvcc makes longer carry chains of the C++ below.
  __device__ u64 add(u64 x, u64 y) const {
    asm("{\n .reg .u32 carry;\n add.cc.u64 %0, %0, %1; addc.u32 carry, 0, 0;\n"
        "mad.wide.u32 %0, carry, %2, %0;\n}"
        : "+l"(x)
        : "l"(y), "r"(ones));
    return x;
  }
  __device__ static u64 subtract(u64 x, u64 y) {
    u32 mask;
    asm("sub.cc.u64 %0, %0, %2; subc.u32 %1, 0, 0;" : "+l"(x), "=r"(mask) : "l"(y));
    return x - mask;
  }
  // x + y * 2^64, in [0, q). Either the sum carries, or adding kWrap does if it is q or more.
  __device__ u64 wrap(u64 x, u32 y) const {
    asm("{\n .reg .u32 low, high, carry, unused;\n mov.b64 {low, high}, %0;\n"
        "mad.lo.cc.u32 low, %1, %2, low; madc.hi.cc.u32 high, %1, %2, high;\n"
        "addc.u32 carry, 0, 0;\n"
        "add.cc.u32 unused, low, 0xffffffff; addc.cc.u32 unused, high, 0;\n"
        "addc.u32 carry, carry, 0;\n"
        "mov.b64 %0, {low, high}; mad.wide.u32 %0, carry, %2, %0;\n}"
        : "+l"(x)
        : "r"(y), "r"(ones));
    return x;
  }
#else
  static u64 add(u64 x, u64 y) { return x + y + (0 - u32(x + y < y)); }
  static u64 subtract(u64 x, u64 y) { return x - y - (0 - u32(x < y)); }
  static u64 wrap(u64 x, u32 y) {
    const u64 word = add(x, y * kWrap);
    return word >= q ? word - q : word;
  }
#endif

  // Takes any x, returns [0, q).
  JAX_HE_INLINE u64 reduce(u128 x) const {
    return wrap(kShift ? u64(x) : subtract(x, x >> 96), x >> 64);
  }

  JAX_HE_INLINE Value multiply(Value v, u64 w) const {
    for (int stage = 0; stage < kStages; ++stage) {
      const u64 product = reduce(kShift ? u128(v.y) << kShift : u128(v.y) * w);
      v = {add(v.x, product), subtract(v.x, product)};
    }
    return v;
  }
};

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

void check(cudaError_t status) {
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

// Operands, with their products by 128-bit division: after one step, and after all of them.
struct Problem {
  struct Case {
    u64 value, factor, first, last;
  };

  u64 q;
  int steps;
  std::vector<Case> cases;

  Problem(u64 q, int steps) : q(q), steps(steps) {
    // Modulo 994705409, the last of these times q - 1 needs classical Barrett's second correction.
    const u64 edges[] = {0, 1, 2, q / 2, q / 2 + 1, q - 2, q - 1, 994674970 % q};
    for (u64 value : edges)
      for (u64 factor : edges) add(value, factor);
    std::mt19937_64 generator(q);
    while (cases.size() < kChains) {
      const u64 value = generator() % q;
      add(value, generator() % q);
    }
  }

  void add(u64 value, u64 factor) {
    u128 last = value, square = factor;
    for (int rest = steps; rest; rest >>= 1, square = square * square % q)
      if (rest & 1) last = last * square % q;
    cases.push_back({value, factor, u64(u128(value) * factor % q), u64(last)});
  }
};

void report(const char* name, u64 q, double seconds, double count_in_chain) {
  std::printf("%s\t%llu\t%g\n", name, static_cast<unsigned long long>(q),
              1e9 * seconds / kChains / count_in_chain);
}

template <class Method>
void measure(const char* name, const Problem& problem) {
  if (bit_length(problem.q) > Method::kMaxBits) return;
  const Method method(problem.q);
  std::vector<Chain<Method>> start;
  for (const auto& c : problem.cases)
    start.push_back({typename Method::Value(c.value), method.factor(c.factor)});

  const auto checked_run = [&](int steps, u64 Problem::Case::* expected) {
    auto chains = start;
    const double seconds = run(method, chains, steps);
    for (int i = 0; i < kChains; ++i)
      if (chains[i].value != typename Method::Value(problem.cases[i].*expected))
        fail(std::string(name) + " is wrong for " + std::to_string(problem.cases[i].value) + " * " +
             std::to_string(problem.cases[i].factor) + "^" + std::to_string(steps) + " modulo " +
             std::to_string(problem.q));
    return seconds;
  };
  checked_run(1, &Problem::Case::first);
  double best = INFINITY;
  for (int round = 0; round < kRounds; ++round)
    best = std::min(best, checked_run(problem.steps, &Problem::Case::last));
  report(name, problem.q, best, problem.steps);
}

// The chains repeat a few hundred cases, whose results come from 128-bit division.
template <class Method>
void measure_butterflies(const char* name, const Method& method, int steps) {
  using Word = decltype(Method::Value::x);
  constexpr int kEdges = 6, kCases = 512;
  const u64 q = method.q, edges[kEdges] = {0, 1, 0xffffffff % q, q / 2, q / 2 + 1, q - 1};
  std::mt19937_64 generator(q);
  std::vector<Chain<Method>> start;
  std::vector<Pair<u64>> expected;
  for (int i = 0; i < kCases; ++i) {
    const auto draw = [&](int period) {
      return i < kEdges * kEdges * kEdges ? edges[i / period % kEdges] : generator() % q;
    };
    u64 x = draw(1), y = draw(kEdges);
    const u64 w = method.twiddle(draw(kEdges * kEdges));
    start.push_back({{Word(x), Word(y)}, method.factor(w)});
    for (i64 stage = 0; stage < i64{steps} * kStages; ++stage) {
      const u128 product = u128(y) * w % q;
      y = (x + (q - product)) % q, x = (x + product) % q;
    }
    expected.push_back({x, y});
  }
  for (int i = kCases; i < kChains; ++i) start.push_back(start[i % kCases]);

  double best = INFINITY;
  for (int round = 0; round < kRounds; ++round) {
    auto chains = start;
    best = std::min(best, run(method, chains, steps));
    for (int i = 0; i < kChains; ++i)
      if (method.residue(chains[i].value.x) != expected[i % kCases].x ||
          method.residue(chains[i].value.y) != expected[i % kCases].y)
        fail(std::string("The butterflies of ") + name + " are wrong in case " +
             std::to_string(i % kCases));
  }
  report(name, q, best, double(steps) * kStages);
}

template <class Word>
void measure_all(const Problem& problem) {
  measure<Remainder<Word>>("%", problem);
  measure<Barrett<Word, 1, 0>>("classical Barrett", problem);
  measure<Barrett<Word, 2, 3>>("Dhem-Quisquater", problem);
  measure<Barrett<Word, 2, 1>>("Shivdikar", problem);
  measure<TwoWordBarrett>("two-word Barrett", problem);
  measure<ByMontgomery<Word>>("Montgomery", problem);
  measure<ByShoup<Word>>("Shoup", problem);
  measure<ByFloat64>("FP64", problem);
}

}  // namespace

int main(int count, char** arguments) {
  const bool butterflies = count > 1 && arguments[1] == std::string("butterflies");
  if (butterflies) --count, ++arguments;
  const int steps = count > 2 ? std::atoi(arguments[1]) : 0;
  if (steps < 1) fail("Usage: reductions [butterflies] STEPS MODULUS..., with at least one step.");
  for (int i = 2; i < count; ++i) {
    const u64 q = std::strtoull(arguments[i], nullptr, 10);
    if (q < 3 || q % 2 == 0 || q >> 62)
      fail(std::string("The modulus ") + arguments[i] + " must be odd, and from 3 to below 2^62.");
    if (!butterflies)
      (q >> 30 ? measure_all<u64> : measure_all<u32>)(Problem(q, steps));
    else if (bit_length(q) <= ByFloat64::kMaxBits)
      measure_butterflies("FP64", Float64Butterflies(q), steps);
    else
      fail(std::string("The modulus ") + arguments[i] + " must be below 2^50 for butterflies.");
  }
  if (butterflies) {
    measure_butterflies("2^64 - 2^32 + 1", SolinasButterflies<0>(), steps);
    measure_butterflies("2^64 - 2^32 + 1, by shifts", SolinasButterflies<24>(), steps);
  }
}
