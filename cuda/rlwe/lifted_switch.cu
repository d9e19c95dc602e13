// Key switching with a key that is lifted to auxiliary primes, as jax_he/_ops/lifting.py explains.
//
// Once for a call, `lift_key` extends the key from each group of the working primes to the
// auxiliary ones. Then for each element:
//
// 1. ModUp: transform each gadget digit modulo the auxiliary primes only.
// 2. Key product: make two sums for each group, which those primes hold exactly.
// 3. ModDown: transform the sums back, convert each to its group's primes, and divide by P.
#include <algorithm>

#include "cuda/elementwise.cuh"
#include "cuda/product_sums.cuh"
#include "cuda/rlwe/steps.h"

namespace jax_he::cuda {
namespace {

constexpr int kWarps = 4, kElements = 2, kMaxSums = 2 * Lifting::kMaxGroups;

// A block's copy of the key, for one coefficient in each lane. It has a row for each gadget digit,
// with a word for each of the `count` sums, and one more row. Digits x0 and x1 are taken in pairs,
// by Winograd's identity
//   x0 * k0 + x1 * k1 = (x0 - k1) * (k0 - x1) + x0 * x1 + k0 * k1.
// All the sums share x0 * x1, and all the elements k0 * k1, so a pair costs about one product. The
// even rows hold k0 as a factor, the odd rows k1, and the last row the total of k0 * k1. No product
// is above 0.75q, since differences of residues are below q in size.
class KeyTile {
 public:
  __device__ KeyTile(int dnum, int count) : dnum_(dnum), count_(count) {}
  static int bytes(int dnum, int count) { return (dnum + 1) * count * 32 * sizeof(double); }

  __device__ double* row(int digit) const {
    return shared_memory<double>() + 32 * digit * count_ + threadIdx.x % 32;
  }

  // Needs a barrier after it.
  __device__ void fill(const FloatSums& arithmetic, const u64* column, u32 stride) const {
    constexpr int kAtOnce = 2 * (FloatSums::terms() + 1);
    for (int k = threadIdx.x / 32; k < count_; k += kWarps) {
      double own = 0;
      for (int start = 0; start < dnum_; start += kAtOnce) {
        u64 words[kAtOnce][1] = {};
#pragma unroll
        for (int i = 0; i < kAtOnce; ++i)
          if (start + i < dnum_) load_once(column + ((start + i) * count_ + k) * stride, words[i]);
#pragma unroll
        for (int i = 0; i < kAtOnce; i += 2) {
          const double even = arithmetic.as_factor(words[i][0]);
          if (start + i < dnum_) row(start + i)[32 * k] = even;
          if (start + i + 1 < dnum_)
            row(start + i + 1)[32 * k] = arithmetic.from_residue(words[i + 1][0]);
          own += arithmetic.multiply(arithmetic.from_residue(words[i + 1][0]), even);
        }
        own = arithmetic.settle(own);
      }
      row(dnum_)[32 * k] = own;
    }
  }

 private:
  int dnum_, count_;
};

// Calls `step(k)` for at least the first `count` sums, in runs of four. A step too many reads the
// key's next row, and its result is dropped.
template <class Step>
__device__ void for_sums(int count, Step step) {
#pragma unroll
  for (int run = 0; run < kMaxSums; run += 4) {
    if (run >= count) break;
#pragma unroll
    for (int k = run; k < run + 4; ++k) step(k);
  }
}

// A block takes the whole batch through 32 coefficients of one prime. A thread reads all the digits
// of its elements, and then writes their sums over them.
__global__ void __launch_bounds__(32 * kWarps, 4)
    lifted_products_kernel(const __grid_constant__ Basis basis, const __grid_constant__ Rows key,
                           const __grid_constant__ Rows rows, int elements, int dnum, int count,
                           bool followed) {
  await_earlier_kernels(followed);
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32, limb = blockIdx.y;
  const u32 place = 32 * blockIdx.x + lane, stride = rows.poly_stride / 8;
  u64* const first = rows.at(0, 0, limb) + place;
  const auto column = [&](int element) {
    return first + min(element, elements - 1) * (rows.element_stride / 8);
  };
  // Lane d prefetches both 128-byte lines of digit d.
  const auto prefetch = [&](int element) {
    for (int e = element; e < min(element + kElements, elements); ++e)
      for (int d = lane; d < dnum; d += 32)
        for (int line = 0; line < 32; line += 16)
          prefetch_to_l2(column(e) - lane + d * stride + line);
  };

  const FloatSums arithmetic(basis.limbs[limb], basis.bits);
  const KeyTile tile(dnum, count);
  tile.fill(arithmetic, key.at(0, 0, limb) + place, stride);
  prefetch(kElements * warp);
  __syncthreads();

  for (int element = kElements * warp; element < elements; element += kElements * kWarps) {
    u64 *columns[kElements], next[kElements][2][1] = {};
    for (int e = 0; e < kElements; ++e) columns[e] = column(element + e);
    const auto read_pair = [&](int d) {
#pragma unroll
      for (int i = 0; i < 2 * kElements; ++i)
        if (d + i % 2 < dnum) load_once(columns[i / 2] + (d + i % 2) * stride, next[i / 2][i % 2]);
    };
    read_pair(0);
    prefetch(element + kElements * kWarps);

    // The last sum is that of x0 * x1.
    double sums[kMaxSums + 1][kElements] = {};
#pragma unroll 1
    for (int d = 0; d + 1 < dnum; d += 2) {
      double x0[kElements], x1[kElements];
#pragma unroll
      for (int e = 0; e < kElements; ++e)
        x0[e] = arithmetic.from_residue(next[e][0][0]), x1[e] = arithmetic.as_factor(next[e][1][0]);
      read_pair(d + 2);
      branch_if(d && d % (2 * FloatSums::terms()) == 0, [&] {
#pragma unroll
        for (auto& sum : sums)
          for (double& value : sum) value = arithmetic.settle(value);
      });
      for (int e = 0; e < kElements; ++e) sums[kMaxSums][e] += arithmetic.multiply(x0[e], x1[e]);
      const double *even = tile.row(d), *odd = tile.row(d + 1);
      for_sums(count, [&](int k) {
        for (int e = 0; e < kElements; ++e)
          sums[k][e] += arithmetic.multiply(x0[e] - odd[32 * k], even[32 * k] - x1[e]);
      });
    }
    if (dnum % 2)
      for_sums(count, [&](int k) {
        for (int e = 0; e < kElements; ++e)
          sums[k][e] += arithmetic.multiply(arithmetic.from_residue(next[e][0][0]),
                                            tile.row(dnum - 1)[32 * k]);
      });

    // Nine products and three settled sums stay below 9q, and 49 bits leave room for 16q.
    for (double& value : sums[kMaxSums]) value = arithmetic.settle(value);
#pragma unroll
    for (int k = 0; k < kMaxSums; ++k)
#pragma unroll
      for (int e = 0; e < kElements; ++e)
        if (k < count)
          columns[e][k * stride] =
              arithmetic.residue(sums[k][e] + sums[kMaxSums][e] + tile.row(dnum)[32 * k]);
  }
}

Geometry products_geometry(const Lifting& lifting, int dnum) {
  return {.grid = dim3(lifting.basis.degree() / 32, lifting.primes),
          .threads = 32 * kWarps,
          .shared_bytes = KeyTile::bytes(dnum, lifting.sums())};
}

// Converts each group's sums to that group's primes, and divides by the special prime. That is the
// last one, so going backwards finds its remainder before the others need it.
void convert_and_mod_down(const Launcher& launcher, const Lifting& lifting, i64 elements,
                          const Rows& sums, const Rows& addend, const Rows& out) {
  const Conversion conversion = lifting.lower;
  const int log_degree = lifting.basis.log_degree, size = lifting.group, groups = lifting.groups();
  for_each(launcher, 2 * elements, 1, log_degree - 1, [=] __device__(i64 item, int, u32 pair) {
    const i64 element = item / 2;
    const int poly = item % 2, special = conversion.targets - 1;
    const auto row = [&](const u64* column, int i) { return column + (i << log_degree); };
    const u64* in = sums.at(element, poly * groups, 0) + 2 * pair;
    const u64* added = poly < addend.polys ? addend.at(element, poly, 0) + 2 * pair : nullptr;
    u64* result = out.at(element, poly, 0) + 2 * pair;

    Pair<u64> remainder = {};
    for (int group = groups - 1, j = special; group >= 0; --group) {
      u64 terms[Lifting::kMaxPrimes][2];
#pragma unroll
      for (int i = 0; i < Lifting::kMaxPrimes; ++i)
        if (i < conversion.sources) load_once(row(in, group * conversion.sources + i), terms[i]);
      for (int k = group * size; added && k <= min(j, special - 1); ++k)
        prefetch_to_l2(row(added, k));
      CorrectionSum<Correction::kRounded> overflow[2];
#pragma unroll
      for (int i = 0; i < Lifting::kMaxPrimes; ++i)
        if (i < conversion.sources)
          for (int w = 0; w < 2; ++w) overflow[w].add(terms[i][w], conversion.source(i).weight);

      for (; j >= group * size; --j) {
        u64 extra[2] = {};
        if (added && j < special) load_once(row(added, j), extra);
        const Conversion::Target target = conversion.target(j);
        u128 totals[2];
        for (int w = 0; w < 2; ++w)
          totals[w] = u128(remainder.words[w]) * target.own +
                      u128(overflow[w].value()) * target.correction + target.bias;
#pragma unroll
        for (int i = 0; i < Lifting::kMaxPrimes; ++i) {
          if (i >= conversion.sources) break;
          const u64 factor = __ldg(conversion.matrix_row(j) + i);
          for (int w = 0; w < 2; ++w) totals[w] += u128(terms[i][w]) * factor;
        }
        // The factors total less than 2^61, so the reduction leaves less than twice the prime.
        Pair<u64> x;
        for (int w = 0; w < 2; ++w)
          x.words[w] =
              add_mod(fold(montgomery_reduce(totals[w], target.q, target.inverse), target.q),
                      extra[w], target.q);
        if (j == special)
          remainder = x;
        else
          pair_at(result + (j << log_degree)) = x;
      }
    }
  });
}

}  // namespace

Rows lift_key(const Launcher& launcher, const Basis& basis, const SwitchingKey& switching,
              i64 batch, i64 other_rows, Scratch& scratch) {
  const Lifting& lifting = switching.lifting;
  if (!lifting.primes || batch < lifting.least_batch || switching.key.elements > 1 ||
      lifting.basis.arithmetic != Arithmetic::kFloat || lifting.basis.bits != 49 ||
      launcher.avoid & kAvoidFusion)
    return {};
  const int limbs = switching.limbs, polys = 2 * limbs, groups = lifting.groups();
  const i64 key_rows = i64(polys) * groups * lifting.primes, row = row_bytes(basis);
  const i64 needed = std::max<i64>(polys * (limbs + 1), 2 * (other_rows + lifted_rows(switching)));
  if (scratch.rows - key_rows < needed ||
      !fits<lifted_products_kernel>(launcher, products_geometry(lifting, limbs)))
    return {};

  Arena arena(scratch, row, 1);
  const Rows lifted = arena.take(polys, groups * lifting.primes),
             coefficients = arena.take(polys, limbs + 1),
             key = rows_of(switching.key.data, polys, basis.count, row);
  const Primes special{.basis = basis, .count = 1, .leading = 0};
  transform(
      launcher, inverse_job(leading(basis, limbs), polys, key, coefficients),
      inverse_job(special, polys, key.from_limb(basis.count - 1), coefficients.from_limb(limbs)));
  for (int group = 0; group < groups; ++group) {
    Conversion lift = lifting.lift[group];
    lift.sources = least(lifting.group, limbs + 1 - group * lifting.group);
    extend(launcher, {.log_degree = basis.log_degree,
                      .items = polys,
                      .conversion = lift,
                      .sources = lift.sources,
                      .in = coefficients.from_limb(group * lifting.group),
                      .out = lifted.from_limb(group * lifting.primes)});
  }
  const Rows items = rows_of(scratch.data, polys * groups, lifting.primes, row);
  transform(launcher,
            forward_job(leading(lifting.basis, lifting.primes), items.polys, items, items));
  scratch = {.data = scratch.data + key_rows * basis.degree(), .rows = scratch.rows - key_rows};
  return items;
}

i64 lifted_rows(const SwitchingKey& switching) {
  return std::max(switching.limbs, switching.lifting.sums()) * switching.lifting.primes;
}

void switch_by_lifted_key(const Launcher& launcher, const SwitchingKey& switching, const Rows& key,
                          i64 elements, const Rows& in, const Rows& out, Arena arena) {
  const Lifting& lifting = switching.lifting;
  const Primes primes = leading(lifting.basis, lifting.primes);
  const int dnum = switching.limbs, count = lifting.sums();
  const Rows rows = arena.take(std::max(dnum, count), primes.count), sums = rows.select(0, count);
  count_path(Path::kLiftedKeyProduct);
  transform(launcher,
            forward_job(primes, elements * dnum, in.select(in.polys - 1, 1).as_digits(dnum),
                        rows.select(0, dnum)));
  launch<lifted_products_kernel>(launcher, products_geometry(lifting, dnum), lifting.basis, key,
                                 rows, int(elements), dnum, count);
  transform(launcher, inverse_job(primes, elements * count, sums, sums));
  convert_and_mod_down(launcher, lifting, elements, sums, in.select(0, in.polys - 1), out);
}

}  // namespace jax_he::cuda
