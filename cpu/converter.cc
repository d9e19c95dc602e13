#include "cpu/converter.h"

#include "cpu/team.h"

namespace jax_he::cpu {
namespace {

// Every target reads all the scaled sources, so they have to stay in the nearest cache.
constexpr i64 kScaledWords = kMaxTerms * kLeastCount;

}  // namespace

Converter::Converter(const Work& work, int log_degree, const Conversion& conversion,
                     Correction correction)
    : kernels_(kernels_for(work, log_degree)), conversion_(conversion), correction_(correction) {
  u64 all_primes = 0;
  for (; sources_ < conversion.sources && conversion.source(sources_).q; ++sources_)
    all_primes |= conversion.source(sources_).q;
  for (int j = 0; j < conversion.targets; ++j) all_primes |= conversion.target(j).q;
  const bool floats = all_primes >> kFloatPrimeBits == 0 && !(work.avoid & kAvoidFloat);
  arithmetic_ = floats ? &kernels_.floating : &kernels_.wide;
}

void Converter::apply(const Inputs& in, int first_target, int targets, Rows<u64> out,
                      i64 count) const {
  const bool corrected = correction_ != Correction::kNone;
  const int shared = sources_ + corrected;
  i64 step = count;
  while (shared * step > kScaledWords) step /= 2;

  alignas(64) u64 buffer[kScaledWords];
  const Rows<u64> scaled{buffer, step};
  const u64* rows[kMaxTerms];
  u64 factors[kMaxTerms];
  for (int i = 0; i < shared; ++i) rows[i] = scaled[i];

  for (i64 begin = 0; begin < count; begin += step) {
    for (int i = 0; i < sources_; ++i) {
      const Conversion::Source& source = conversion_.source(i);
      const u64* row = in.sources[i] + begin;
      if (source.scale.value == 1 && source.offset == 0)
        std::copy_n(row, step, scaled[i]);
      else
        arithmetic_->scale(source.q, row, source.scale, source.offset, scaled[i], step);
    }
    if (corrected) kernels_.correction(correction_, conversion_, buffer, scaled[sources_], step);

    for (int j = 0; j < targets; ++j) {
      const Conversion::Target& target = conversion_.target(first_target + j);
      std::copy_n(conversion_.matrix_row(first_target + j), sources_, factors);
      if (corrected) factors[sources_] = target.correction;
      const bool owns = in.own.data && j < targets - in.unowned;
      if (owns) rows[shared] = in.own[j] + begin, factors[shared] = target.own;
      Combination sum(target.q, target.inverse, shared + owns, rows, factors);
      sum.bias = target.bias;
      if (in.addend.data) sum.addend = in.addend[j] + begin;
      arithmetic_->combine(sum, out[j] + begin, step);
    }
  }
}

void run(const Convert& work, const Workers& workers) {
  const Converter converter(work, work.log_degree, work.conversion, work.correction);
  const i64 degree = i64{1} << work.log_degree, targets = work.conversion.targets;
  const auto convert_tile = [&](i64 element, i64 begin, i64 count) {
    const Rows<const u64> in{work.in.at(element) + begin, degree};
    Converter::Inputs inputs{in};
    if (work.has_own) inputs.own = in, inputs.sources = in.from(targets);
    converter.apply(inputs, {work.out + element * targets * degree + begin, degree}, count);
  };
  Team(workers).for_each_tile(work.batch, work.log_degree, converter.cost(), convert_tile);
}

}  // namespace jax_he::cpu
