// The tensor product of two ciphertexts, from coefficient form to coefficient form.
#include "cuda/elementwise.cuh"
#include "cuda/product_sums.cuh"
#include "cuda/rlwe/steps.h"

namespace jax_he::cuda {
namespace {

// out_k = sum_i x_i * y_(k - i), in NTT form. No sum has more than eight products.
template <class Sums>
void convolve(const Launcher& launcher, const TensorJobs& jobs) {
  for_each(launcher, jobs.first.elements, jobs.limbs(), jobs.first.primes.basis.log_degree - 1,
           [=] __device__(i64 element, int row, u32 pair) {
             const TensorJob& job = jobs.job(row);
             const int limb = jobs.limb(row);
             const Sums arithmetic(job.primes.limb(limb), job.primes.basis.bits);
             const Rows& factor = job.y ? job.y : job.x;
             const u64 *x = job.x.at(element, 0, limb) + 2 * pair,
                       *y = factor.at(element, 0, limb) + 2 * pair;
             u64* out = job.out.at(element, 0, limb) + 2 * pair;
             const i64 stride = job.out.poly_stride / 8;
             const auto products = [&](int x_size, int y_size) {
               for (int k = 0; k < x_size + y_size - 1; ++k) {
                 typename Sums::Sum sums[2] = {};
                 for (int i = max(0, k + 1 - y_size); i <= min(k, x_size - 1); ++i) {
                   const Pair<u64> a = pair_at(x + i * stride), b = pair_at(y + (k - i) * stride);
                   for (int w = 0; w < 2; ++w) arithmetic.add(sums[w], a.words[w], b.words[w]);
                 }
                 pair_at(out + k * stride) = {arithmetic.residue(sums[0]),
                                              arithmetic.residue(sums[1])};
               }
             };
             // The usual sizes unroll.
             job.x.polys == 2 && factor.polys == 2 ? products(2, 2)
                                                   : products(job.x.polys, factor.polys);
           });
}

}  // namespace

void tensor_of_transforms(const Launcher& launcher, const TensorJobs& jobs) {
  const bool floats = jobs.first.primes.basis.arithmetic == Arithmetic::kFloat;
  (floats ? convolve<FloatSums> : convolve<IntegerSums>)(launcher, jobs);
}

void tensor(const Launcher& launcher, const TensorJobs& jobs, const TensorJobs& transformed) {
  const TensorJob& job = jobs.first;
  const auto fused = [&](auto kernels) { return kernels.tensor(launcher, jobs); };
  if (job.out.polys == 3 && with_rlwe_kernels(job.primes.basis, fused)) return;

  count_path(Path::kComposedTensor);
  const auto transform_each = [&](int polys, bool inverse, auto rows) {
    const auto step = [&](const TensorJob& from, const TensorJob& to) {
      return TransformJob{.primes = from.primes,
                          .items = job.elements * polys,
                          .in = rows(from),
                          .out = rows(to),
                          .inverse = inverse};
    };
    transform(launcher, step(jobs.first, transformed.first), step(jobs.second, transformed.second));
  };
  for_factors(jobs, [&](int polys, auto rows) { transform_each(polys, /*inverse=*/false, rows); });
  tensor_of_transforms(launcher, transformed);
  transform_each(job.out.polys, /*inverse=*/true, std::mem_fn(&TensorJob::out));
}

}  // namespace jax_he::cuda
