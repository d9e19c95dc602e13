// Encryption of zero and of keys, and the phase that decryption rounds.
#include "cpu/converter.h"
#include "cpu/team.h"

namespace jax_he::cpu {

void run(const EncryptZero& work, const Workers& workers) {
  const Basis& basis = work.basis;
  const Kernels& kernels = kernels_for(work, basis.log_degree);
  const Converter mod_down(work, basis.log_degree, work.mod_down);
  const i64 degree = basis.degree(), row_cost = 3 * transform_cost(basis.log_degree);
  const int special = basis.count - work.limbs;

  const auto encrypt = [&](i64 element, u64* slot, const Team& team) {
    const u32* seed = work.seed.at<u32>(element);
    const Rows<const u64> key{work.key.at(element), degree};
    const Rows<u64> out{work.out + element * 2 * work.limbs * degree, degree};
    const Rows<u64> special_rows{slot + degree, degree};
    const auto row = [&](int poly, int j) {
      return j < work.limbs ? out[poly * work.limbs + j]
                            : special_rows[poly * special + j - work.limbs];
    };

    Small* u = reinterpret_cast<Small*>(slot);
    team.for_each_tile(1, basis.log_degree, 4, [&](i64, i64 begin, i64 count) {
      kernels.sample_small({seed, Distribution::kTernary, 0}, begin, u + begin, count);
    });
    team.for_each(basis.count, row_cost, [&](int j, int) {
      const Prime prime(basis, j);
      const RowKernels<u64>& arithmetic = kernels.of(basis, j);
      u64* transformed = row(1, j);
      kernels.add_small(prime.limb.q, u, nullptr, transformed, degree);
      arithmetic.forward(prime, transformed, transformed);
      for (int poly = 0; poly < 2; ++poly) {
        u64* masked = row(poly, j);
        arithmetic.multiply(prime.limb, transformed, key[poly * basis.count + j], masked, degree);
        arithmetic.inverse(prime, masked, masked);
      }
    });
    team.for_each_tile(
        2, basis.log_degree, 4 + mod_down.cost(), [&](int poly, i64 begin, i64 count) {
          Small error[kTile];
          kernels.sample_small({seed, Distribution::kError, u32(poly)}, begin, error, count);
          for (int j = 0; j < basis.count; ++j) {
            u64* tile = row(poly, j) + begin;
            kernels.add_small(basis.limbs[j].q, error, tile, tile, count);
          }
          const Rows<u64> kept = out.from(poly * work.limbs, begin);
          if (special)
            mod_down.apply({special_rows.from(poly * special, begin), /*own=*/kept}, kept, count);
        });
  };
  Team(workers).for_each_element(work.batch, basis.count * row_cost, work.scratch,
                                 EncryptZero::scratch_rows(basis.count), basis.log_degree, encrypt);
}

void run(const EncryptKey& work, const Workers& workers) {
  const Basis& basis = work.basis;
  const Kernels& kernels = kernels_for(work, basis.log_degree);
  const i64 degree = basis.degree(), tile = std::min(kTile, degree);

  // Each row samples the error again, so that rows need no scratch and no thread waits for another.
  const auto encrypt_row = [&](i64 index, int) {
    const i64 element = index / basis.count, j = index % basis.count;
    const Prime prime(basis, j);
    const RowKernels<u64>& arithmetic = kernels.of(basis, j);
    const u64 q = prime.limb.q;
    const u32* seed = work.seed.at<u32>(element);
    u32 mask_seed[kBlockWords];
    chacha20_block(seed, work.position.at<u32>(element), mask_seed);
    if (j == 0) std::copy_n(mask_seed, kSeedWords, work.mask_seed + element * kSeedWords);

    u64* body = work.out + (2 * element * basis.count + j) * degree;
    for (i64 begin = 0; begin < degree; begin += tile) {
      Small error[kTile];
      kernels.sample_small({seed, Distribution::kError, 0}, begin, error, tile);
      kernels.add_small(q, error, nullptr, body + begin, tile);
    }
    arithmetic.forward(prime, body, body);
    for (i64 begin = 0; begin < degree; begin += tile) {
      u64 masked[kTile], *out = body + begin, *mask = out + basis.count * degree;
      const i64 place = j * degree + begin;
      kernels.sample_uniform({mask_seed, Distribution::kUniform, u32(j)}, prime.limb, begin, mask,
                             tile);
      arithmetic.multiply(prime.limb, mask, work.secret.at(element) + place, masked, tile);
      kernels.add(q, out, masked, out, tile);
      arithmetic.scale(q, out, multiplier(q - 1, prime.limb), 0, out, tile);
      if (work.has_payload) kernels.add(q, out, work.payload.at(element) + place, out, tile);
    }
  };
  Team(workers).for_each(work.batch * basis.count, 40 * degree, encrypt_row);
}

void run(const Phase& work, const Workers& workers) {
  const Basis& basis = work.basis;
  const Kernels& kernels = kernels_for(work, basis.log_degree);
  const i64 degree = basis.degree(), cost = work.size * transform_cost(basis.log_degree);

  const auto phase_row = [&](i64 index, int worker) {
    const i64 element = index / work.limbs, j = index % work.limbs;
    const Prime prime(basis, j);
    const RowKernels<u64>& arithmetic = kernels.of(basis, j);
    const Rows<const u64> in{work.in.at(element) + j * degree, work.limbs * degree};
    const Rows<const u64> powers{work.powers.at(element) + j * degree, basis.count * degree};
    u64* out = work.out + index * degree;
    for (int i = 1; i < work.size; ++i) {
      u64* term = i == 1 ? out : work.scratch.data + worker * degree;
      arithmetic.forward(prime, in[i], term);
      arithmetic.multiply(prime.limb, term, powers[i - 1], term, degree);
      if (i > 1) kernels.add(prime.limb.q, out, term, out, degree);
    }
    arithmetic.inverse(prime, out, out);
    kernels.add(prime.limb.q, out, in[0], out, degree);
  };
  Team(workers).at_most(work.scratch.rows).for_each(work.batch * work.limbs, cost, phase_row);
}

}  // namespace jax_he::cpu
