// The first step of a key switch in NTT form: the switched polynomial goes back to coefficients.
// The kernel makes that polynomial as it loads, so no product or permutation reaches device memory.
#include "cuda/elementwise.cuh"
#include "cuda/ring_kernels.cuh"
#include "cuda/rlwe/steps.h"
#include "cuda/rlwe/switch_input.cuh"

namespace jax_he::cuda {
namespace {

struct SwitchedJob {
  Primes primes;
  i64 elements;
  SwitchInput input;  // cut to the last polynomial of each operand
  Rows out;
};

template <class S>
__global__ void __launch_bounds__(1 << S::kLogBlock, S::kMinBlocks)
    switched_inverse_kernel(const __grid_constant__ SwitchedJob job, bool followed) {
  static_assert(S::kSpectrum & 1, "a thread holds pairs of neighbours");
  if constexpr (kCompiled<S>) {
    await_earlier_kernels(followed);
    const int limb = blockIdx.y;
    const SwitchInput& input = job.input;
    Ntt<Float50, S> ntt(job.primes.basis, limb, /*part=*/0, /*starts_forward=*/false);
    const Float50& arithmetic = ntt.arithmetic;
    double v[S::kValues];
    const auto fill = [&] {
      const u64* x = input.x.at(ntt.number(), 0, limb);
      if (input.y) {
        const PlainProducts<Float50> products(arithmetic, job.primes.limb(limb));
        const u64* y = input.y.at(ntt.number(), 0, limb);
        u64 words[S::kValues];
        ntt.template read<S::kSpectrum>(x, words);
        ntt.template load<S::kSpectrum, S::kValues / 2>(y, [&](int i, u64 word) {
          const double product = products.multiply(products.factor(word), words[i]);
          v[i] = arithmetic.from_residue(arithmetic.finish_forward(product));
        });
      } else {
#pragma unroll
        for (int i = 0; i < S::kValues; i += 2) {
          const u32 index = ntt.template first_index<S::kSpectrum>() + deposit<S::kSpectrum>(i);
          const PairSource source(input, index, S::kLogSize);
          u64 pair[2];
          source.read(x, pair);
          for (int w = 0; w < 2; ++w) v[i + w] = arithmetic.from_residue(source.word(pair, w));
        }
      }
      if constexpr (S::kPrefetchDistance > 0)
        ntt.for_later_team(S::kPrefetchDistance, [&](i64 team, int later_limb) {
          ntt.prefetch_for_later(input.x.at(team, 0, later_limb));
          if (input.y) ntt.prefetch_for_later(input.y.at(team, 0, later_limb));
        });
      ntt.template exchange<S::kSpectrum, S::kLast>(v);
    };
    u64* const out = job.out.at(ntt.number(), 0, limb);
    ntt.inverse_after(fill, Input::kResidues, v);
    ntt.template store<S::kCoefficients>(
        out, [&](int i) { return ntt.finish_inverse(v, i, Input::kResidues); });
  }
}

bool fused_inverse(const Launcher& launcher, const SwitchedJob& job) {
  const auto attempt = [&](auto shape) {
    using S = decltype(shape);
    const Geometry geometry = team_geometry<u64, S>(job.elements, job.primes.count);
    if (!fits<switched_inverse_kernel<S>>(launcher, geometry)) return false;
    count_path(Path::kWholeTransform);
    launch<switched_inverse_kernel<S>>(launcher, geometry, job);
    return true;
  };
  const int log_degree = job.primes.basis.log_degree;
  // The range of degrees is that of the kernels of this layer, and the shape a plain transform's.
  return with_log_degree<kMinRlweLogDegree, kMaxNttFormLogDegree>(log_degree, [&](auto size) {
    return attempt(Planned<Float50, Kernel::kTransform, decltype(size)::value>{});
  });
}

// For wide primes, whose transform is limited by its arithmetic, and for few rows.
void composed_inverse(const Launcher& launcher, const SwitchedJob& job) {
  const int log_degree = job.primes.basis.log_degree;
  for_each(launcher, job.elements, job.primes.count, log_degree - 1,
           [=] __device__(i64 element, int limb, u32 place) {
             const PairSource source(job.input, 2 * place, log_degree);
             u64 x[2], y[2];
             source.read(job.input.x.at(element, 0, limb), x);
             if (job.input.y) {
               source.read(job.input.y.at(element, 0, limb), y);
               for (int w = 0; w < 2; ++w) x[w] = mul_mod(x[w], y[w], job.primes.limb(limb));
             }
             job.out.at<Pair<u64>>(element, 0, limb)[place] = {source.word(x, 0),
                                                               source.word(x, 1)};
           });
  transform(launcher, inverse_job(job.primes, job.elements, job.out, job.out));
}

}  // namespace

void switched_coefficients(const Launcher& launcher, const Primes& primes, i64 elements,
                           const SwitchInput& input, const Rows& out) {
  const auto part = [&](int limb, const Primes& run) {
    const auto last = [&](const Rows& rows) {
      return rows ? rows.select(rows.polys - 1, 1).from_limb(limb) : rows;
    };
    return SwitchedJob{
        run, elements, {last(input.x), last(input.y), input.element}, out.from_limb(limb)};
  };
  const int log_degree = primes.basis.log_degree;
  if (wants_split<Mixed>(launcher, elements * primes.count, log_degree))
    return composed_inverse(launcher, part(0, primes));
  for_runs(primes, [&](int limb, const Primes& run) {
    if (run.basis.arithmetic != Arithmetic::kFloat || !fused_inverse(launcher, part(limb, run)))
      composed_inverse(launcher, part(limb, run));
  });
}

}  // namespace jax_he::cuda
