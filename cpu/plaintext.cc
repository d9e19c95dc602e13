// BFV's maps between messages and residues.
#include <algorithm>

#include "cpu/kernels.h"
#include "cpu/team.h"

namespace jax_he::cpu {

// `message_remainder` and `scaled_message` are both affine maps, which `scale` vectorises.
void run(const AddMessage& work, const Workers& workers) {
  const Update& update = work.ciphertext;
  if (update.data != update.original) std::copy_n(update.original, update.words, update.data);
  const int log_count = work.scalar ? 0 : work.log_degree;
  const Kernels& kernels = kernels_for(work, log_count);
  const PlainTable::Header& header = work.plain.header();
  const u64 t = header.t.q;
  const i64 degree = i64{1} << work.log_degree, limbs = work.plain.limbs;
  const auto add_tile = [&](i64 element, i64 begin, i64 count) {
    alignas(64) u64 remainders[kTile], scaled[kTile];
    const u64* message = work.message.at(element) + begin;
    kernels.wide.scale(t, message, header.q_mod_t, message_remainder(0, header), remainders, count);
    for (int j = 0; j < limbs; ++j) {
      const PlainTable::Row& row = work.plain.row(j);
      const u64 q = row.limb.q, at_zero = scaled_message(0, t, row);
      const u64 slope = work.subtract ? row.t_inverse.value : negate_mod(row.t_inverse.value, q);
      const u64 offset = work.subtract ? negate_mod(at_zero, q) : at_zero;
      kernels.wide.scale(q, remainders, multiplier(slope, row.limb), offset, scaled, count);
      u64* out = work.ciphertext.data + (element * work.size * limbs + j) * degree + begin;
      kernels.add(q, out, scaled, out, count);
    }
  };
  Team(workers).for_each_tile(work.batch, log_count, 2 * limbs, add_tile);
}

// The centred value of m is (m + floor(t / 2)) mod t, less floor(t / 2).
void run(const LiftMessage& work, const Workers& workers) {
  const RowKernels<u64>& kernels = kernels_for(work, work.log_degree).wide;
  const Limb& t = work.plain.header().t;
  const i64 degree = i64{1} << work.log_degree, limbs = work.plain.limbs;
  const auto one = [](const Limb& limb) { return Multiplier{1, limb.ratio_high}; };
  const auto lift_tile = [&](i64 element, i64 begin, i64 count) {
    alignas(64) u64 shifted[kTile];
    kernels.scale(t.q, work.message.at(element) + begin, one(t), t.q / 2, shifted, count);
    for (int j = 0; j < limbs; ++j) {
      const Limb& limb = work.plain.row(j).limb;
      kernels.scale(limb.q, shifted, one(limb), negate_mod(reduce(t.q / 2, limb), limb.q),
                    work.out + (element * limbs + j) * degree + begin, count);
    }
  };
  Team(workers).for_each_tile(work.batch, work.log_degree, limbs, lift_tile);
}

void run(const RoundPhase& work, const Workers& workers) {
  const i64 degree = i64{1} << work.log_degree;
  const Kernels& kernels = kernels_for(work, work.log_degree);
  const auto round_tile = [&](i64 element, i64 begin, i64 count) {
    const i64 at = element * degree + begin;
    kernels.round_phases(work.plain, work.phase.at(element) + begin, degree, work.message + at,
                         work.distance + at, count);
  };
  Team(workers).for_each_tile(work.batch, work.log_degree, 4 * work.plain.limbs, round_tile);
}

void run(const NoiseBits& work, const Workers& workers) {
  const i64 degree = i64{1} << work.log_degree, limbs = work.plain.limbs;
  const auto measure_tile = [&](i64 element, i64 begin, i64 count) {
    const u64* phase = work.phase.at(element);
    for (i64 i = begin; i < begin + count; ++i)
      work.out[element * degree + i] = noise_bit_length(phase + i, degree, work.plain);
  };
  Team(workers).for_each_tile(work.batch, work.log_degree, 8 * limbs * (limbs + 2), measure_tile);
}

}  // namespace jax_he::cpu
