// The negacyclic transform of a polynomial that a team holds in registers. Every kernel that
// transforms, fused or not, is built from this.
#pragma once

#include "cuda/arithmetic.cuh"
#include "cuda/team.cuh"
#include "jax_he/operations.h"

namespace jax_he::cuda {

// The table's spare entries, from N on, hold the last inverse stage's two multipliers for each.
enum class Input { kResidues = 0, kProducts = 2 };

template <class A, class S>
class Ntt : public Team<typename A::Word, S> {
 public:
  using Base = Team<typename A::Word, S>;
  using Value = typename A::Value;
  using Twiddle = typename A::Twiddle;
  using Values = Value[S::kValues];

  const A arithmetic;

  // `part` numbers the team's coefficients among the 2^kFirstStage parts of the polynomial.
  __device__ Ntt(const Basis& basis, int prime, u32 part = 0)
      : arithmetic(basis.limbs[prime], basis.bits),
        table_(static_cast<const Twiddle*>(basis.twiddles) +
               prime * (basis.degree() + kSpareTwiddles)),
        spare_(table_ + basis.degree()),
        part_(part) {}

  template <u32 kFrom, u32 kTo>
  __device__ void exchange(Values& v) {
    Base::template exchange<kFrom, kTo, A>(v);
  }

  // Cooley-Tukey stages, from layout S::kCoefficients to S::kLast.
  __device__ void forward(Values& v) {
    exchange<S::kCoefficients, S::kFirst>(v);
    forward_from<0>(v);
  }

  // Gentleman-Sande stages, from layout S::kLast to S::kCoefficients. If they include stage 0, the
  // results are scaled values.
  __device__ void inverse(Values& v, Input input) {
    inverse_from<S::kStages - 1>(v, input);
    exchange<S::kFirst, S::kCoefficients>(v);
  }

 private:
  // A stage counted from the team's first: its pass, layout, and index and register bits.
  template <int kLocal>
  struct Stage {
    static constexpr int kNumber = S::kFirstStage + kLocal, kPass = kLocal / S::kLogValues;
    static constexpr u32 kLayout = S::layout(kPass);
    static constexpr int kBit = S::kLogSize - 1 - kLocal;
    static constexpr int kGap = extract<kLayout>(1u << kBit);
    static constexpr bool kEndsPass = (kLocal + 1) % S::kLogValues == 0;
  };

  // Calls `butterfly(x, y, twiddle)` for each pair. The inverse's twiddles are minus the forward
  // ones in mirrored order, so one table serves both.
  template <int kLocal, bool kMirrored, class Butterfly>
  __device__ void for_pairs(Values& v, Butterfly butterfly) const {
    using Now = Stage<kLocal>;
    constexpr int kStep = kMirrored ? -1 : 1;
    const u32 own = part_ << kLocal | Base::template first_index<Now::kLayout>() >> (Now::kBit + 1);
    // One address serves all four stages of a pass, with constant offsets.
    const Twiddle* twiddles = opaque(table_ + kStep * int(twiddle_order(Now::kNumber, own))) +
                              (kMirrored ? (2 << Now::kNumber) - 1 : 1 << Now::kNumber);
#pragma unroll
    for (int group = 0; group < S::kValues; group += 2 * Now::kGap) {
      const u32 number = deposit<Now::kLayout>(group) >> (Now::kBit + 1);
      const Twiddle w = load_twiddle(twiddles + kStep * int(twiddle_order(Now::kNumber, number)));
#pragma unroll
      for (int i = group; i < group + Now::kGap; ++i) butterfly(v[i], v[i + Now::kGap], w);
    }
  }

  template <int kLocal>
  __device__ void forward_from(Values& v) {
    using Now = Stage<kLocal>;
    arithmetic.template tame_forward<Now::kNumber, Now::kGap>(v);
    for_pairs<kLocal, false>(v,
                             [&](Value& x, Value& y, Twiddle w) { arithmetic.forward(x, y, w); });
    if constexpr (kLocal + 1 < S::kStages) {
      exchange<Now::kLayout, Stage<kLocal + 1>::kLayout>(v);
      forward_from<kLocal + 1>(v);
    }
  }

  template <int kLocal>
  __device__ void inverse_from(Values& v, Input input) {
    using Now = Stage<kLocal>;
    if constexpr (Now::kNumber == 0) {
      const Twiddle factor = load_twiddle(spare_ + int(input));
      const Twiddle w = load_twiddle(spare_ + int(input) + 1);
#pragma unroll
      for (int i = 0; i < Now::kGap; ++i)
        arithmetic.last_inverse(v[i], v[i + Now::kGap], factor, w);
    } else {
      for_pairs<kLocal, true>(v,
                              [&](Value& x, Value& y, Twiddle w) { arithmetic.inverse(x, y, w); });
      if constexpr (Now::kNumber % 2 == 0)
        arithmetic.template tame_inverse<Now::kNumber, Now::kGap>(v, kLocal + 1 < S::kStages);
    }
    // One stage into pass 1 the thread has used all that it read from the buffer.
    if constexpr (Now::kPass == 1 && Now::kEndsPass) this->invite();
    if constexpr (kLocal > 0) {
      exchange<Now::kLayout, Stage<kLocal - 1>::kLayout>(v);
      inverse_from<kLocal - 1>(v, input);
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
