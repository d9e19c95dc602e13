// ModUp, key product and ModDown, fused, for relinearization, rotation and multiplication.
#pragma once

#include "cpu/converter.h"
#include "cpu/team.h"

namespace jax_he::cpu {

class KeySwitcher {
 public:
  KeySwitcher(const Work& work, const Basis& basis, const SwitchingKey& switching);

  // For one element, in the units of team.h.
  i64 cost() const { return switching_.working_limbs() * prime_cost(); }

  // Switches `poly` with the key of batch element `element`, and writes the pair to `out`, plus the
  // `addends` that are not null. `poly` and the addends may be polynomials of `out`. Needs
  // (dnum + 2) * working_limbs rows of scratch.
  void apply(i64 element, const u64* poly, const u64* const (&addends)[2], u64* out, u64* scratch,
             const Team& team) const;

  // The steps that hoisting and NTT form share. `target` numbers the working primes.
  int prime_index(int target) const {
    return target < switching_.limbs ? target : basis_.count - switching_.working_limbs() + target;
  }
  void mod_up(Rows<const u64> poly, int digit, int target, u64* out) const;
  void mod_down(Rows<u64> sums, const u64* const (&addends)[2], u64* out, const Team& team) const;

 private:
  i64 prime_cost() const { return (switching_.dnum() + 2) * transform_cost(basis_.log_degree); }

  const Work& work_;
  const Basis& basis_;
  const SwitchingKey& switching_;
  const Kernels& kernels_;
};

}  // namespace jax_he::cpu
