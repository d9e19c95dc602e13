// Conversions between RNS bases, as steps of larger operations. jax_he/conversion.h has the
// formulas.
#pragma once

#include "cuda/launch.cuh"
#include "cuda/rows.h"

namespace jax_he::cuda {

struct ConversionJob {
  int log_degree;
  i64 items;
  Conversion conversion;
  int sources;  // may be fewer than the table has room for
  Rows in, out;
  Rows own;     // optional: the input's residues modulo the targets
  Rows noise;   // optional: signed bytes, added to the sources and the own residues
  Rows addend;  // optional: added to the result, in as many polynomials as it has
  bool floats;  // whether both bases use floating-point arithmetic
  int unowned;  // so many last targets have no row in `own`
};

// Conversions with no correction and no own residues, one for each gadget digit of a polynomial.
// Digit d has the table `conversion[d]`, and goes to the polynomial that is d after an item's own.
struct DigitConversionJob {
  int log_degree;
  i64 items;
  Conversion conversion;
  int limbs;       // of all the digits, of which the last may be short
  bool skips_own;  // whether a digit's targets need not include the numbers of its own rows
  Rows in, out;

  int dnum() const { return (limbs - 1) / conversion.sources + 1; }
};

// digit_conversion.cu
void convert_digits(const Launcher& launcher, const DigitConversionJob& job);

// conversion.cu
// Converts with no correction.
void convert(const Launcher& launcher, const ConversionJob& job);
// Converts with Correction::kMontgomery, which extends a number to a second base.
void extend(const Launcher& launcher, const ConversionJob& job);
// Converts, and in the same kernel converts that result back by `restore`, with
// Correction::kRounded.
void divide_and_restore(const Launcher& launcher, const ConversionJob& job,
                        const Conversion& restore);

// byte_conversion.cu: the last two on tensor cores. These return false, having launched nothing, if
// they do not suit the job or the device.
bool extend_in_bytes(const Launcher& launcher, const ConversionJob& job);
bool divide_and_restore_in_bytes(const Launcher& launcher, const ConversionJob& job,
                                 const Conversion& restore);

// float_conversion.cu: likewise in FP64, for short bases.
bool extend_in_floats(const Launcher& launcher, const ConversionJob& job);
bool divide_and_restore_in_floats(const Launcher& launcher, const ConversionJob& job,
                                  const Conversion& restore);

}  // namespace jax_he::cuda
