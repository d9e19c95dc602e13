// The negacyclic transform of a polynomial that a team holds in registers. Every kernel that
// transforms, fused or not, is built from this.
#pragma once

#include "cuda/arithmetic.cuh"
#include "cuda/team.cuh"
#include "jax_he/operations.h"

namespace jax_he::cuda {

// What an inverse transform is given. That decides the factor that its last stage takes out: N, for
// products also the Montgomery radix, and for products of pairs N / 2 in place of N. Each value is
// the index, among the table's spare entries from N on, of that stage's two multipliers.
enum class Input { kResidues = 0, kProducts = 2, kProductsOfPairs = 4 };

// A is the arithmetic and S the shape. kDepth is the number of stages to do: a product may leave
// out the innermost one, and use `multiply_pairs`.
template <class A, class S, int kDepth = S::kStages>
class Ntt : public Team<typename A::Word, S> {
 public:
  using Base = Team<typename A::Word, S>;
  using Value = typename A::Value;
  using Twiddle = typename A::Twiddle;
  using Values = Value[S::kValues];

  const A arithmetic;

  // `part` numbers the team's coefficients among the 2^kFirstStage parts of the polynomial.
  // `starts_forward` says which way the kernel's first transform goes.
  __device__ Ntt(const Basis& basis, int prime, u32 part = 0, bool starts_forward = true)
      : Base(starts_forward),
        arithmetic(basis.limbs[prime], basis.bits),
        table_(static_cast<const Twiddle*>(basis.twiddles) +
               prime * (basis.degree() + kSpareTwiddles)),
        spare_(table_ + basis.degree()),
        part_(part) {}

  template <u32 kFrom, u32 kTo, class... V>
  __device__ void exchange(V&... v) {
    Base::template exchange<kFrom, kTo, A>(v...);
  }

  // Cooley-Tukey stages, from layout S::kCoefficients to S::kLast. `fill` gives the polynomials
  // their values, and is called once the loads of the first twiddles are under way. Two polynomials
  // share each twiddle.
  template <class Fill, class... V>
  __device__ void forward_after(Fill fill, V&... v) {
    Twiddles twiddles;
    fetch<0, S::kTwiddleLead, false>(twiddles);
    fill();
    exchange<S::kCoefficients, S::kFirst>(v...);
    forward_from<0>(twiddles, v...);
  }

  // Gentleman-Sande stages, from layout S::kLast to S::kCoefficients. If they include stage 0, the
  // results are as `scale` returns them. No input may be larger than `input` says: a residue, or a
  // product.
  template <class Fill, class... V>
  __device__ void inverse_after(Fill fill, Input input, V&... v) {
    Twiddles twiddles;
    fetch<kDepth - S::kTwiddleLead, kDepth, true>(twiddles, input);
    fill();
    inverse_from<kDepth - 1>(twiddles, input, v...);
    exchange<S::kFirst, S::kCoefficients>(v...);
  }

  // Register i of an inverse transform's result, as a residue.
  __device__ typename A::Word finish_inverse(const Values& v, int i, Input input) const {
    const bool divided = S::kFirst == S::kCoefficients && i < S::kValues / 2 && divides(input);
    return divided ? arithmetic.finish_divided(v[i]) : arithmetic.finish_scaled(v[i]);
  }

  __device__ void forward(Values& v) {
    forward_after([] {}, v);
  }
  __device__ void inverse(Values& v, Input input) {
    inverse_after([] {}, input, v);
  }

  // Two forward transforms that take turns: one does a pass while the other's exchange is under
  // way.
  __device__ void forward_in_turn(Values& a, Values& b) {
    Twiddles twiddles;
    fetch<0, S::kTwiddleLead, false>(twiddles);
    this->template put<S::kCoefficients, S::kFirst, A>(a, 0);
    this->template put<S::kCoefficients, S::kFirst, A>(b, 1);
    take_turns<0, S::kCoefficients>(twiddles, a, b);
  }

  // The same in fewer registers: each polynomial waits in shared memory for the other's pass.
  template <class FillA, class FillB>
  __device__ void forward_singly(FillA fill_a, FillB fill_b, Values& a, Values& b) {
    Twiddles twiddles;
    fetch<0, S::kTwiddleLead, false>(twiddles);
    pass_singly<0>(twiddles, fill_a, fill_b, a, b);
  }

  // Multiplies two transforms that stopped one stage short. There, each two neighbours are a linear
  // polynomial modulo X^2 - w or, for every other pair, X^2 + w, where w is their last twiddle.
  // Multiplying those takes as many multiplications as the three omitted stages and a pointwise
  // product would, but the last stage's twiddles, half of all, are never loaded.
  __device__ void multiply_pairs(Values& a, const Values& b) const {
    static_assert(kDepth + 1 == S::kLogSize && Stage<kDepth - 1>::kGap == 2);
    Twiddles twiddles;
    fetch<kDepth - 1, kDepth, false>(twiddles);
#pragma unroll
    for (int i = 0; i < S::kValues; i += 2) {
      const Value a0 = a[i], b0 = arithmetic.factor(b[i]), b1 = arithmetic.factor(b[i + 1]);
      const Value wrapped = arithmetic.scaled_factor(b[i + 1], twiddles[kDepth - 1][i / 4], i & 2);
      a[i] = arithmetic.dot(a0, b0, a[i + 1], wrapped);
      a[i + 1] = arithmetic.dot(a0, b1, a[i + 1], b0);
    }
  }

 private:
  // Stage kLocal, counted from the team's first. Its butterflies join coefficients that differ in
  // index bit kBit, which lie kGap registers apart.
  template <int kLocal>
  struct Stage {
    static constexpr int kNumber = S::kFirstStage + kLocal, kPass = kLocal / S::kLogValues;
    static constexpr u32 kLayout = S::layout(kPass);
    static constexpr int kBit = S::kLogSize - 1 - kLocal;
    static constexpr int kGap = extract<kLayout>(1u << kBit);
    static constexpr bool kEndsPass = (kLocal + 1) % S::kLogValues == 0;
  };

  // For each stage, one for each group of butterflies. Only a few stages' are live at a time.
  using Twiddles = Twiddle[S::kStages][S::kValues / 2 + 1];

  // Whether the last inverse stage may `divide` its sums, which is cheaper than to `scale` them.
  // Its factor must be just 1 / 2^kDepth, and that power large enough to make any sum small.
  __device__ static bool divides(Input input) {
    return S::kStages == S::kLogSize && kDepth > 4 && (!A::kHasRadix || input == Input::kResidues);
  }

  // What is known of register i before an inverse stage. Within a pass, the register bits below the
  // stage's say whether each earlier stage left a sum or a product there.
  template <int kLocal>
  __device__ static History history(int i, Input input) {
    using Now = Stage<kLocal>;
    constexpr int kDone = least((Now::kPass + 1) * S::kLogValues, kDepth) - 1 - kLocal;
#pragma unroll
    for (int sums = 0; sums < kDone; ++sums)
      if (i & Now::kGap >> (sums + 1)) return {Origin::kProduct, sums};
    if (kLocal + kDone + 1 < kDepth || kDepth < S::kLogSize) return {};
    return {input == Input::kResidues ? Origin::kResidue : Origin::kProduct, kDone};
  }

  // Loads the twiddles of those stages in [kBegin, kEnd) that exist. The inverse's are minus the
  // forward ones in mirrored order, so one table serves both.
  template <int kBegin, int kEnd, bool kInverse>
  __device__ void fetch(Twiddles& twiddles, Input input = {}) const {
    if constexpr (kBegin >= 0 && kBegin < least(kEnd, kDepth)) {
      using Now = Stage<kBegin>;
      if constexpr (kInverse && Now::kNumber == 0) {
        for (int i = divides(input); i < 2; ++i)
          twiddles[0][i] = load_twiddle(spare_ + int(input) + i);
      } else {
        constexpr int kStep = kInverse ? -1 : 1, kShift = Now::kBit + 1;
        constexpr int kLogValues = log_values_of_transform<Value>(S::kFirstStage + S::kLogSize);
        const auto order = [](u32 number) {
          return kStep * int(twiddle_order(Now::kNumber, number, kLogValues));
        };
        // One address serves all the stages of a pass, with constant offsets.
        const u32 own = part_ << kBegin | Base::template first_index<Now::kLayout>() >> kShift;
        const Twiddle* first =
            opaque(table_ + order(own)) + (kInverse ? (2 << Now::kNumber) - 1 : 1 << Now::kNumber);
#pragma unroll
        for (int i = 0; i < S::kValues; i += 2 * Now::kGap)
          twiddles[kBegin][i / (2 * Now::kGap)] =
              load_twiddle(first + order(deposit<Now::kLayout>(i) >> kShift));
      }
    }
    if constexpr (kBegin + 1 < kEnd) fetch<kBegin + 1, kEnd, kInverse>(twiddles, input);
  }

  // Stages kLocal to kEnd - 1, with the exchanges between them. Loads no twiddles from kFetchEnd
  // on.
  template <int kLocal, int kEnd = kDepth, int kFetchEnd = kDepth, class... V>
  __device__ void forward_from(Twiddles& twiddles, V&... v) {
    using Now = Stage<kLocal>;
    (arithmetic.template reduce_before_forward<Now::kNumber, Now::kGap>(v), ...);
    fetch<kLocal + S::kTwiddleLead, least(kLocal + S::kTwiddleLead + 1, kFetchEnd), false>(
        twiddles);
    const auto butterflies = [&](Values& x) {
#pragma unroll
      for (int i = 0; i < S::kValues; ++i)
        if (!(i & Now::kGap))
          arithmetic.forward(x[i], x[i + Now::kGap], twiddles[kLocal][i / (2 * Now::kGap)]);
    };
    (butterflies(v), ...);
    if constexpr (kLocal + 1 < kEnd) {
      exchange<Now::kLayout, Stage<kLocal + 1>::kLayout>(v...);
      forward_from<kLocal + 1, kEnd, kFetchEnd>(twiddles, v...);
    }
  }

  // Does pass kPass and the later ones, on two polynomials that were `put` from layout kFrom.
  // Twiddles of 16 bytes are loaded again for b, since a pass's do not fit in registers.
  template <int kPass, u32 kFrom>
  __device__ void take_turns(Twiddles& twiddles, Values& a, Values& b) {
    constexpr int kBegin = kPass * S::kLogValues, kEnd = least(kBegin + S::kLogValues, kDepth);
    constexpr u32 kNow = S::layout(kPass), kNext = S::layout(least(kPass + 1, S::kPasses - 1));
    this->template get<kFrom, kNow, A>(a, 0);
    forward_from<kBegin, kEnd>(twiddles, a);
    this->template get<kFrom, kNow, A>(b, 1);
    this->template put<kNow, kNext, A>(a, 0);
    forward_from<kBegin, kEnd, (sizeof(Twiddle) > 8 ? kDepth : 0)>(twiddles, b);
    this->template put<kNow, kNext, A>(b, 1);
    if constexpr (kEnd < kDepth) take_turns<kPass + 1, kNow>(twiddles, a, b);
  }

  template <int kPass, class FillA, class FillB>
  __device__ void pass_singly(Twiddles& twiddles, FillA fill_a, FillB fill_b, Values& a,
                              Values& b) {
    constexpr int kBegin = kPass * S::kLogValues, kEnd = least(kBegin + S::kLogValues, kDepth);
    constexpr u32 kNow = S::layout(kPass), kNext = S::layout(least(kPass + 1, S::kPasses - 1));
    // Whether to load this pass's twiddles again for b. Keeping them pays only at the largest size,
    // and the last pass has no registers for it.
    constexpr bool kReload = kEnd == kDepth || S::kLogSize < 16;
    fill_a();
    forward_from<kBegin, kEnd, kEnd>(twiddles, a);
    this->template put<kNow, kNext, A>(a, 0);
    if constexpr (kReload) fetch<kBegin, kBegin + S::kTwiddleLead, false>(twiddles);
    fill_b();
    forward_from<kBegin, kEnd, kReload ? kEnd : 0>(twiddles, b);
    fetch<kEnd, kEnd + S::kTwiddleLead, false>(twiddles);
    this->template put<kNow, kNext, A>(b, 1);
    if constexpr (kEnd < kDepth)
      pass_singly<kPass + 1>(
          twiddles, [&] { this->template get<kNow, kNext, A>(a, 0); },
          [&] { this->template get<kNow, kNext, A>(b, 1); }, a, b);
  }

  template <int kLocal, class... V>
  __device__ void inverse_from(Twiddles& twiddles, Input input, V&... v) {
    using Now = Stage<kLocal>;
    fetch<kLocal - S::kTwiddleLead, kLocal - S::kTwiddleLead + 1, true>(twiddles, input);
    if constexpr (Base::kInverseWaitsEarly && kLocal == S::kLogValues) this->wait_at_barrier();
    constexpr int kEarlierGap = Now::kEndsPass || kLocal + 1 == kDepth ? 0 : Now::kGap / 2;
    const auto butterflies = [&](Values& x) {
#pragma unroll
      for (int i = 0; i < S::kValues; ++i) {
        if (i & Now::kGap) continue;
        if constexpr (Now::kNumber == 0) {
          arithmetic.last_inverse(x[i], x[i + Now::kGap], twiddles[0][1]);
          x[i] = divides(input) ? arithmetic.template divide<kDepth>(x[i])
                                : arithmetic.scale(x[i], twiddles[0][0]);
        } else {
          arithmetic.inverse(x[i], x[i + Now::kGap], twiddles[kLocal][i / (2 * Now::kGap)],
                             history<kLocal>(i, input));
        }
      }
      if constexpr (Now::kNumber % 2 == 0 && Now::kNumber > 0)
        arithmetic.template reduce_after_inverse<Now::kNumber, Now::kGap | kEarlierGap>(
            x, kLocal + 1 < kDepth);
    };
    (butterflies(v), ...);
    // The exchange across blocks comes after pass 1. Once a thread has done that pass's first
    // stage, it has used all that it read from the buffers, and arrives at the cluster's barrier.
    // If the transform leaves a buffer unused, it exchanges through that one, and can arrive at its
    // start.
    constexpr bool kHasSpareBuffer =
        Base::kClustered && sizeof(Value) == 8 && S::kPolys > sizeof...(V);
    if constexpr (kHasSpareBuffer ? kLocal + 1 == kDepth : Now::kPass == 1 && Now::kEndsPass)
      this->arrive_at_barrier();
    if constexpr (kLocal > 0) {
      if constexpr (kHasSpareBuffer && kLocal == S::kLogValues)
        this->template exchange_in_spare<Now::kLayout, S::kFirst, A>(v...);
      else
        exchange<Now::kLayout, Stage<kLocal - 1>::kLayout>(v...);
      inverse_from<kLocal - 1>(twiddles, input, v...);
    }
  }

  __device__ static Twiddle load_twiddle(const Twiddle* from) {
    u64 words[sizeof(Twiddle) / 8];
    load_constant(from, words);
    Twiddle w;
    memcpy(&w, words, sizeof w);
    return w;
  }

  const Twiddle *table_, *spare_;
  u32 part_;
};

}  // namespace jax_he::cuda
