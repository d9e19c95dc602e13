// Chooses each kernel's shape (see layout.h) from its arithmetic, degree and batch. The choices
// affect only speed, and were made by measurement on an H100.
#pragma once

#include <type_traits>

#include "cuda/launch.cuh"
#include "cuda/layout.h"
#include "cuda/rows.h"

namespace jax_he::cuda {

// The shape for throughput: one kernel keeps the whole polynomial on chip. A block has 2^kLogBlock
// threads, and the compiler leaves registers for kResident threads in each multiprocessor.
template <class Word, int kLogDegree, int kLogValues, int kLogBlock, int kResident,
          int kTwiddleLead_, int kPolys_, int kPrefetchDistance_>
struct WholeShape : Shape<Word, kLogDegree, kLogValues, kLogBlock> {
  static constexpr int kMinBlocks = kResident >> kLogBlock, kTwiddleLead = kTwiddleLead_,
                       kPolys = kPolys_;
  // A team prefetches into L2 the input of the team that is so many after it, if that is not 0.
  static constexpr int kPrefetchDistance = kPrefetchDistance_;
};

// The order matters: kernels from kTensor on are those of rlwe/.
enum class Kernel {
  kTransform,
  kTransformedProduct,  // whose second factor is already transformed
  kProduct,
  kTensor,
  kKeyProduct,
  kModDown,
};

// The log of a block's threads, at 16 coefficients to a thread. Small blocks fall out of step, so
// that some compute while others wait for memory. That gains more than it costs to spread a
// polynomial over a cluster of them, which has at most 16 blocks. Without clusters, a block of 512
// threads holds N = 8192.
constexpr int log_block(Kernel kernel, int word_bytes, bool floats, int log_degree, bool clusters) {
  if (log_degree == 17 || (log_degree == 13 && (!clusters || kernel == Kernel::kKeyProduct)))
    return 9;
  if (log_degree < 12 && word_bytes == 8 && !floats && kernel == Kernel::kTransform)
    return log_degree == 10 ? 6 : 7;
  if (log_degree <= 12 || log_degree == 16) return 8;
  if (word_bytes == 4) return kernel == Kernel::kTransform ? 7 : 8;
  return kernel == Kernel::kProduct && !floats ? 8 : 7;
}

// Works out the parameters of a WholeShape, for the arithmetic A.
template <class A, Kernel kKernel, int kLogDegree, bool kClusters>
struct ShapeChoice {
  using Word = typename A::Word;
  static constexpr bool kFloats = std::is_floating_point_v<typename A::Value>;
  // These kernels keep a second polynomial in registers, so half as many threads of 64-bit words
  // fit.
  static constexpr bool kFused = kKernel >= Kernel::kProduct && kKernel != Kernel::kModDown;
  // Whether a team works on two polynomials at once. In 32-bit words even a plain transform has the
  // registers for that, which halves a cluster's barriers and twiddle loads.
  static constexpr bool kPair =
      kKernel == Kernel::kProduct ||
      (kKernel == Kernel::kTransform && sizeof(Word) == 4 && kLogDegree > 12 && kClusters);
  static constexpr int kLogValues =
      kFused ? 4 : log_values_of_transform<typename A::Value>(kLogDegree);
  // With more values to a thread, a block keeps its coefficients and has fewer threads.
  static constexpr int kLogBlock =
      log_block(kKernel, sizeof(Word), kFloats, kLogDegree, kClusters) + 4 - kLogValues;
  static constexpr bool kWideTwiddles = sizeof(typename A::Twiddle) > 8;
  // 1024, 768 and 512 resident threads get 64, 80 and 128 registers each. 80 suits a large product
  // of floats, which then transforms one factor at a time, and small transforms of integers, which
  // would spill with 64.
  static constexpr bool kHas80Registers =
      kFloats ? kKernel == Kernel::kProduct && kLogDegree >= 14 && kLogBlock < 9
              : kKernel == Kernel::kTransform &&
                    (kWideTwiddles ? kLogDegree <= 12 : kPair && kLogDegree == 13);
  static constexpr int kResident = kHas80Registers                                    ? 768
                                   : (kFused && sizeof(Word) == 8) || kLogValues == 5 ? 512
                                                                                      : 1024;
  // Twiddles are loaded one stage early, or two. Those of 16 bytes leave no registers for that.
  static constexpr int kTwiddleLead =
      kWideTwiddles ? 0 : 1 + (kFloats && kFused && kResident == 512);
  // A cluster waits for its slowest block's loads, which are slow unless they hit L2. So as a
  // transform starts, it prefetches the input that lies 2^19 coefficients ahead (4 MiB of 64-bit
  // words). A tensor product prefetches near its end, 2^20 ahead, for the team that will take its
  // place. Kernels with wide twiddles are limited by their multiplications, and do not prefetch.
  static constexpr bool kPrefetches =
      !kWideTwiddles && (kKernel == Kernel::kTensor ||
                         (kKernel == Kernel::kTransform && kLogDegree > 12 && kLogDegree < 17));
  static constexpr int kCoefficientsAhead = kKernel == Kernel::kTensor ? 1 << 20 : 1 << 19;
  static constexpr int kPrefetchDistance = kPrefetches ? kCoefficientsAhead / (1 << kLogDegree) : 0;

  using Shape = WholeShape<Word, kLogDegree, kLogValues, kLogBlock, kResident, kTwiddleLead,
                           kPair ? 2 : 1, kPrefetchDistance>;
};

// The best shape for a kernel, on a device with or without clusters.
template <class A, Kernel kKernel, int kLogDegree, bool kClusters = true>
using Planned = typename ShapeChoice<A, kKernel, kLogDegree, kClusters>::Shape;

// What a block may have on the GeForce cards since the RTX 30, of which only the RTX 50 has
// clusters.
constexpr int kCompactSharedBytes = 99 << 10;

// The shape for such cards, in 64-bit words. One block has the polynomial, and a multiprocessor to
// itself. It exchanges half of each word at a time, through a buffer of half the size.
template <class A, int kLogDegree>
struct CompactShape : WholeShape<u64, kLogDegree, /*kLogValues=*/4, /*kLogBlock=*/kLogDegree - 4,
                                 /*kResident=*/1 << (kLogDegree - 4),
                                 /*kTwiddleLead=*/sizeof(typename A::Twiddle) == 8, /*kPolys=*/1,
                                 /*kPrefetchDistance=*/0> {
  static constexpr bool kCompact = true;
  // 1024 threads have 64 registers each, and so none for loading a polynomial early.
  static constexpr bool kLean = kLogDegree == 14;
};

// At N = 8192 only the kernels that park a polynomial need that shape. A product of two
// untransformed factors does without: it transforms one of them in a kernel of its own.
template <class A, Kernel kKernel, int kLogDegree>
constexpr bool kHasCompactShape =
    sizeof(typename A::Word) == 8 && kKernel != Kernel::kProduct &&
    (kLogDegree == 14 ||
     (kLogDegree == 13 && (kKernel == Kernel::kTensor || kKernel == Kernel::kKeyProduct)));

// An inverse transform of two polynomials of N = 65536 does better to prefetch at its end, as a
// tensor product does, and four times as far ahead.
template <class S, bool kInverse>
constexpr bool kPrefetchesAtTheEnd = kInverse && S::kPolys == 2 && S::kLogSize == 16;

// Whether a product of two untransformed factors leaves out the innermost stage, and uses
// `Ntt::multiply_pairs`. The last pass must have at least two stages. In floats the bounds need an
// even number of stages, and it only pays in a cluster.
template <class A, class S>
constexpr bool kMultipliesPairs =
    S::kPolys == 2 && S::stages_in(S::kPasses - 1) >= 2 &&
    (std::is_integral_v<typename A::Value> || (S::kStages % 2 == 0 && S::kLogCluster > 0));

// Whether a product's threads have too few registers to hold both factors through a pass.
template <class S>
constexpr bool kTakesFactorsSingly = S::kLogVector == 1 && S::kMinBlocks << S::kLogBlock > 512;

// The shapes for latency, and for polynomials that do not fit on chip: the transform is split into
// two kernels with 4 coefficients to a thread. Write the polynomial as a matrix of 64 rows, called
// parts. The outer kernel does the first six stages, each of whose butterflies stays in one column.
// The inner kernel does the others, whose butterflies stay in one part.
constexpr int kOuterStages = 6, kMinSplitLogDegree = 12;

// A block of the outer kernel takes 64 bytes of each part.
template <class Word>
constexpr int kLogColumns = sizeof(Word) == 4 ? 4 : 3;

template <class Word>
using OuterShape =
    Shape<Word, /*kLogSize=*/kOuterStages + kLogColumns<Word>, /*kLogValues=*/2,
          /*kLogBlock=*/kOuterStages + kLogColumns<Word> - 2, /*kStages=*/kOuterStages>;

template <class Word, int kLogDegree, int kLogPart = kLogDegree - kOuterStages>
using InnerShape = Shape<Word, /*kLogSize=*/kLogPart, /*kLogValues=*/2,
                         /*kLogBlock=*/(kLogPart > 9 ? kLogPart - 2 : 7), /*kStages=*/kLogPart,
                         /*kFirstStage=*/kOuterStages>;

// The fused kernels of rlwe/ exist for the degrees that have presets. Those for NTT form go
// further.
constexpr int kMinRlweLogDegree = 12, kMaxRlweLogDegree = 15, kMaxNttFormLogDegree = 16;

// With at most so many coefficients for each multiprocessor, a whole-polynomial kernel would leave
// much of the device idle, and several smaller kernels finish sooner. The limit is higher for the
// tensor product, whose fused kernel does seven transforms one after another.
constexpr i64 kFewCoefficients = 2048, kFewForTensors = 4608;

inline bool wants_latency(const Launcher& launcher, i64 rows, int log_degree,
                          i64 few = kFewCoefficients) {
  return !(launcher.avoid & kAvoidLatencyKernels) && log_degree >= kMinSplitLogDegree &&
         rows << log_degree <= few * launcher.device.multiprocessors;
}
inline bool wants_latency(const Launcher& launcher, const Primes& primes, i64 items) {
  return wants_latency(launcher, items * primes.count, primes.basis.log_degree);
}

// Whether a transform should be split into two kernels. That wins up to larger batches where the
// single kernel would need a cluster, or has slow arithmetic. With fast arithmetic up to N = 16384
// it saves the device one or two microseconds, but the second launch costs the host three. So there
// it is done only while a graph is being recorded, whose replays pay no such cost.
template <class A>
bool wants_split(const Launcher& launcher, i64 rows, int log_degree) {
  constexpr bool kSlow = sizeof(typename A::Twiddle) > 8;
  const i64 few_coefficients = log_degree > 13 ? 12288 : kSlow ? 6144 : 2560;
  if (!wants_latency(launcher, rows, log_degree, few_coefficients)) return false;
  return kSlow || log_degree > 14 || launcher.avoid & kAvoidFusion || launcher.records_graph();
}

// Returns `run(std::integral_constant<int, log_degree>)`, or false outside the range.
template <int kLow, int kHigh, class Run>
bool with_log_degree(int log_degree, Run run) {
  if constexpr (kLow > kHigh) {
    return false;
#ifdef JAX_HE_EMULATED_DEGREES  // a mask of the only degrees that the emulator's slice compiles
  } else if constexpr (!(JAX_HE_EMULATED_DEGREES >> kLow & 1)) {
    emulator::require(log_degree != kLow, "this build leaves out that degree");
    return with_log_degree<kLow + 1, kHigh>(log_degree, run);
#endif
  } else {
    return log_degree == kLow ? run(std::integral_constant<int, kLow>{})
                              : with_log_degree<kLow + 1, kHigh>(log_degree, run);
  }
}

// For `with_shape`, once it has been decided that a kernel runs.
constexpr i64 kEnoughTeams = i64{1} << 32;

// Calls `run(Shape{})` on the shapes for a degree, the best first, until it returns true. A compact
// shape is tried only if the launch has `teams` for over half of the multiprocessors.
template <class A, Kernel kKernel, int kMaxOfRlwe = kMaxRlweLogDegree, class Run>
bool with_shape(const Launcher& launcher, int log_degree, i64 teams, Run run) {
  constexpr bool kOfRlwe = kKernel >= Kernel::kTensor;
  constexpr int kLow = kOfRlwe ? kMinRlweLogDegree : 1;
  constexpr int kHigh = kOfRlwe ? kMaxOfRlwe : kMaxLogDegree;
  return with_log_degree<kLow, kHigh>(log_degree, [&](auto size) {
    constexpr int kLogDegree = decltype(size)::value;
    using OneBlock = Planned<A, kKernel, kLogDegree, false>;
    if (run(Planned<A, kKernel, kLogDegree>{})) return true;
    if constexpr (OneBlock::kLogCluster == 0)
      if (run(OneBlock{})) return true;
    if constexpr (kHasCompactShape<A, kKernel, kLogDegree>)
      return !(launcher.avoid & kAvoidCompactShapes) &&
             !wants_latency(launcher, teams, kLogDegree, 1 << (kLogDegree - 1)) &&
             run(CompactShape<A, kLogDegree>{});
    return false;
  });
}

}  // namespace jax_he::cuda
