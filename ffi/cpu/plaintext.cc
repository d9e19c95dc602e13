// BFV's maps between messages and residues.
#include "ffi/cpu/kernels.h"
#include "ffi/cpu/team.h"

namespace jax_he::cpu {

void run(const AddMessage& work, const Workers& workers) {
  const PlainTable::Header header = work.plain.header();
  const i64 degree = i64{1} << work.log_degree, limbs = work.plain.limbs;
  const auto add_tile = [&](i64 element, i64 begin, i64 count) {
    const u64* message = work.message.at(element) + begin;
    u64 remainders[kTile];
    for (i64 i = 0; i < count; ++i) remainders[i] = message_remainder(message[i], header);
    for (int j = 0; j < limbs; ++j) {
      const PlainTable::Row row = work.plain.row(j);
      u64* out = work.in_out + (element * work.size * limbs + j) * degree + begin;
      for (i64 i = 0; i < count; ++i) {
        const u64 scaled = scaled_message(remainders[i], header.t.q, row);
        out[i] = (work.subtract ? sub_mod : add_mod)(out[i], scaled, row.limb.q);
      }
    }
  };
  Team(workers).for_each_tile(work.batch, work.scalar ? 0 : work.log_degree, 4 * limbs, add_tile);
}

void run(const LiftMessage& work, const Workers& workers) {
  const i64 degree = i64{1} << work.log_degree, limbs = work.plain.limbs;
  const u64 t = work.plain.header().t.q;
  Team(workers).for_each(work.batch * limbs, 4 * degree, [&](i64 index, int) {
    const Limb limb = work.plain.row(index % limbs).limb;
    const u64* message = work.message.at(index / limbs);
    u64* out = work.out + index * degree;
    for (i64 i = 0; i < degree; ++i) out[i] = lift_message(message[i], t, limb);
  });
}

// This branches on `valid`, a flag that the caller holds in the clear.
void run(const Spoil& work, const Workers& workers) {
  const i64 degree = i64{1} << work.log_degree, rows = work.size * work.plain.limbs;
  Team(workers).for_each(work.batch * rows, 4 * degree, [&](i64 index, int) {
    if (*work.valid.at<u32>(index / rows)) return;
    const Limb limb = work.plain.row(index % work.plain.limbs).limb;
    u64* out = work.in_out + index * degree;
    for (i64 i = 0; i < degree; ++i) out[i] = spoilt_residue(index % rows * degree + i, limb);
  });
}

void run(const RoundPhase& work, const Workers& workers) {
  const i64 degree = i64{1} << work.log_degree;
  const auto round_tile = [&](i64 element, i64 begin, i64 count) {
    const u64* phase = work.phase.at(element);
    for (i64 i = begin; i < begin + count; ++i) {
      const Rounded rounded = round_phase(phase + i, degree, work.plain);
      work.message[element * degree + i] = rounded.message;
      work.distance[element * degree + i] = rounded.distance;
    }
  };
  Team(workers).for_each_tile(work.batch, work.log_degree, 8 + 4 * work.plain.limbs, round_tile);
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
