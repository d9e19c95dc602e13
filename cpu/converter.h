// Applies a `Conversion` to a range of coefficients.
#pragma once

#include "cpu/kernels.h"

namespace jax_he::cpu {

// Rows that lie a fixed distance apart.
template <class Word>
struct Rows {
  Word* data = nullptr;
  i64 stride = 0;

  Word* operator[](i64 row) const { return data + row * stride; }
  // The rows from `first` on, each from coefficient `begin` on.
  Rows from(i64 first, i64 begin = 0) const { return {(*this)[first] + begin, stride}; }
  operator Rows<const u64>() const { return {data, stride}; }
};

class Converter {
 public:
  // Rows with no data are left out of the sum. `out` may be `own` or `addend`.
  struct Inputs {
    Rows<const u64> sources, own = {}, addend = {};
    int unowned = 0;  // how many targets, at the end, have no row in `own`
  };

  Converter(const Work& work, int log_degree, const Conversion& conversion,
            Correction correction = Correction::kNone);

  // For one coefficient, in the units of team.h.
  i64 cost() const { return (conversion_.sources + 2) * conversion_.targets; }

  void apply(const Inputs& in, Rows<u64> out, i64 count) const {
    apply(in, 0, conversion_.targets, out, count);
  }
  void apply_for_target(int target, Rows<const u64> sources, u64* out, i64 count) const {
    apply({sources}, target, 1, {out, 0}, count);
  }

 private:
  void apply(const Inputs& in, int first_target, int targets, Rows<u64> out, i64 count) const;

  const Kernels& kernels_;
  const RowKernels<u64>* arithmetic_;
  Conversion conversion_;
  Correction correction_;
  int sources_ = 0;  // not counting the zeros that pad the table of a short last gadget digit
};

}  // namespace jax_he::cpu
