// Transforms and products of polynomials.
#include "cuda/arithmetic.cuh"
#include "cuda/elementwise.cuh"
#include "cuda/ring/steps.h"
#include "cuda/shapes.h"

namespace jax_he::cuda {
namespace {

template <class Run>
auto with_arithmetic(const Basis& basis, Run run) {
  if (basis.narrow()) return run(Kernels<Narrow>{});
  if (basis.mixed()) return run(MixedKernels{});
  if (basis.arithmetic == Arithmetic::kFloat) return run(Kernels<Float50>{});
  return basis.bits <= 60 ? run(Kernels<Wide60>{}) : run(Kernels<Wide62>{});
}

enum class Combine { kAdd, kMultiply, kScale };

template <class Word, Combine kHow>
void combine_words(const Launcher& launcher, Primes primes, i64 items, Rows a, Rows b, Rows out) {
  for_each(launcher, items, primes.count, primes.basis.log_degree - 1,
           [=] __device__(i64 item, int limb, u32 place) {
             const ResidueProducts<Word> modulus(primes.limb(limb));
             Pair<Word> x = a.at<Pair<Word>>(item, limb)[place], y;
             if (kHow == Combine::kScale)
               y.words[0] = y.words[1] = *b.at<Word>(item, limb);
             else
               y = b.at<Pair<Word>>(item, limb)[place];
             for (int k = 0; k < 2; ++k)
               x.words[k] = kHow == Combine::kAdd ? add_mod(x.words[k], y.words[k], modulus.q)
                                                  : modulus.multiply(x.words[k], y.words[k]);
             out.at<Pair<Word>>(item, limb)[place] = x;
           });
}

template <Combine kHow>
void combine(const Launcher& launcher, const Primes& primes, i64 items, const Rows& a,
             const Rows& b, const Rows& out) {
  (primes.basis.narrow() ? combine_words<u32, kHow> : combine_words<u64, kHow>)(launcher, primes,
                                                                                items, a, b, out);
}

}  // namespace

void transform(const Launcher& launcher, const TransformJob& job, const TransformJob& second) {
  with_arithmetic(job.primes.basis,
                  [&](auto kernels) { kernels.transform(launcher, {job, second}); });
}

static bool fused_product(const Launcher& launcher, const ProductJob& job) {
  return with_arithmetic(job.primes.basis,
                         [&](auto kernels) { return kernels.product(launcher, job); });
}

void product(const Launcher& launcher, const ProductJob& job, const Rows& work) {
  if (fused_product(launcher, job)) return;
  // A device whose shared memory cannot hold both factors may still hold one.
  if (!job.b_transformed && !wants_latency(launcher, job.primes, job.items)) {
    transform(launcher, forward_job(job.primes, job.items, job.b, work));
    return product(launcher,
                   {.primes = job.primes,
                    .items = job.items,
                    .a = job.a,
                    .b = work,
                    .b_transformed = true,
                    .out = job.out},
                   {});
  }
  count_path(Path::kComposedProduct);
  const Rows& result = job.addend ? work : job.out;
  transform(launcher, forward_job(job.primes, job.items, job.a, result),
            job.b_transformed ? TransformJob{} : forward_job(job.primes, job.items, job.b, work));
  combine<Combine::kMultiply>(launcher, job.primes, job.items, result,
                              job.b_transformed ? job.b : work, result);
  transform(launcher, inverse_job(job.primes, job.items, result, result));
  if (job.addend)
    combine<Combine::kAdd>(launcher, job.primes, job.items, result, job.addend, job.out);
}

void run(const Twiddles& work, Stream stream) {
  with_arithmetic(work.basis,
                  [&](auto kernels) { kernels.twiddles({work, stream}, work.basis, work.out); });
}

void run(const Transform& work, Stream stream) {
  const i64 row = row_bytes(work.basis);
  transform({work, stream}, {.primes = leading(work.basis, work.limbs),
                             .items = work.batch,
                             .in = rows_of(work.in, 1, work.limbs, row),
                             .out = rows_of(work.out, 1, work.limbs, row),
                             .inverse = work.inverse});
}

void run(const Pointwise& work, Stream stream) {
  const i64 row = row_bytes(work.basis);
  const i64 b_row = work.scalar ? row / work.basis.degree() : row;  // a scalar's row is one word
  const auto multiply = work.scalar ? combine<Combine::kScale> : combine<Combine::kMultiply>;
  multiply({work, stream}, leading(work.basis, work.limbs), work.batch,
           rows_of(work.a, 1, work.limbs, row), rows_of(work.b, 1, work.limbs, b_row),
           rows_of(work.out, 1, work.limbs, row));
}

void run(const Product& work, Stream stream) {
  const Launcher launcher(work, stream);
  const auto rows = [&](const auto& data) {
    return rows_of(data, 1, work.limbs, row_bytes(work.basis));
  };
  ProductJob job{.primes = leading(work.basis, work.limbs),
                 .items = work.batch,
                 .a = rows(work.a),
                 .b = rows(work.b),
                 .b_transformed = work.b_transformed,
                 .out = rows(work.out)};

  // An operand that the batch shares is transformed once.
  const Operand& shared = work.a.elements < work.b.elements ? work.a : work.b;
  if (!job.b_transformed && shared.elements < work.batch &&
      shared.elements * work.limbs <= work.scratch.rows) {
    if (&shared == &work.a) std::swap(job.a, job.b);
    transform(launcher,
              forward_job(job.primes, shared.elements, rows(shared.data), rows(work.scratch.data)));
    job.b.data = reinterpret_cast<const char*>(work.scratch.data), job.b_transformed = true;
  }
  if (job.b_transformed) return product(launcher, job, {});
  if (fused_product(launcher, job)) return;

  for_chunks(work.batch, work.scratch, work.limbs, work.basis,
             [&](i64 first, i64 elements, Arena arena) {
               product(launcher,
                       {.primes = job.primes,
                        .items = elements,
                        .a = job.a.from_element(first),
                        .b = job.b.from_element(first),
                        .b_transformed = false,
                        .out = job.out.from_element(first)},
                       arena.take(1, work.limbs));
             });
}

}  // namespace jax_he::cuda
