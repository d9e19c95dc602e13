// Conversions between RNS bases. A thread takes one coefficient through all its residues.
#include "cuda/elementwise.cuh"
#include "cuda/rns/steps.h"
#include "cuda/shapes.h"

namespace jax_he::cuda {
namespace {

constexpr int kGroup = 4;  // targets summed at once, for each term read

// Noise is at least -21 and a prime at least 5, so adding 5q keeps the sum positive.
__device__ u64 noisy(u64 x, int noise, u64 q) { return x + 5 * q + noise; }

// A thread's terms y_i, in its own column of shared memory.
struct Terms {
  u64* column;
  int count;

  __device__ u64& operator[](int i) const { return column[i * blockDim.x]; }
};

// Calls `give(j, out_j)` for each target. `own(j)` is z_j.
template <class Own, class Give>
__device__ void sum_targets(const Conversion& conversion, const Terms& terms, u32 correction,
                            Own own, Give give) {
  for (int first = 0; first < conversion.targets; first += kGroup) {
    const int count = conversion.targets - first;
    u64 owned[kGroup];
    u128 sums[kGroup] = {};
#pragma unroll
    for (int j = 0; j < kGroup; ++j) owned[j] = j < count ? own(first + j) : 0;
    const u64* matrix = conversion.matrix_row(first);
    for (int i = 0; i < terms.count; ++i) {
      const u64 y = terms[i];
#pragma unroll
      for (int j = 0; j < kGroup; ++j)
        if (j < count) sums[j] += u128(y) * __ldg(matrix + j * conversion.sources + i);
    }
#pragma unroll
    for (int j = 0; j < kGroup; ++j) {
      if (j >= count) break;
      const Conversion::Target target = conversion.target(first + j);
      const u128 rest =
          u128(owned[j]) * target.own + u128(correction) * target.correction + target.bias;
      give(first + j, finish_target(sums[j] + rest, target));
    }
  }
}

// With kRestores, the result stays in shared memory and is converted again by `restore`.
template <Correction kCorrection, bool kRestores>
__global__ void __launch_bounds__(128)
    conversion_kernel(const __grid_constant__ ConversionJob job,
                      const __grid_constant__ Conversion restore, bool followed) {
  await_earlier_kernels(followed);
  const i64 thread = i64(blockIdx.x) * blockDim.x + threadIdx.x, item = thread >> job.log_degree;
  if (item >= job.items) return;
  const i64 element = job.out.element_of(item);
  const u32 place = thread & bit_range(0, job.log_degree), poly = item - element * job.out.polys;
  const auto column = [&](const Rows& rows) { return rows.at(element, poly, 0) + place; };
  const auto at = [&](auto* start, int limb) -> auto& {
    return start[i64(limb) << job.log_degree];
  };
  // Only a plain conversion may have noise or an addend.
  constexpr bool kPlain = kCorrection == Correction::kNone && !kRestores;

  const int noise = kPlain && job.noise ? job.noise.at<std::int8_t>(element, poly, 0)[place] : 0;
  const auto read = [&](const u64* from, u64 q) { return kPlain ? noisy(*from, noise, q) : *from; };

  const Terms terms{shared_memory<u64>() + threadIdx.x, job.sources};
  const u64* in = column(job.in);
  CorrectionSum<kCorrection> correction;
#pragma unroll 4
  for (int i = 0; i < job.sources; ++i) {
    const Conversion::Source source = job.conversion.source(i);
    terms[i] = scale_source(read(&at(in, i), source.q), source);
    correction.add(terms[i], source.weight);
  }

  const u64* own = kCorrection == Correction::kNone && job.own ? column(job.own) : nullptr;
  const auto own_residue = [&](int j) {
    const bool owns = own && j < job.conversion.targets - job.unowned;
    return owns ? read(&at(own, j), job.conversion.target(j).q) : 0;
  };
  u64* out = column(job.out);
  if constexpr (kRestores) {
    const Terms quotient{&terms[job.sources], job.conversion.targets};
    CorrectionSum<Correction::kRounded> overflow;
    sum_targets(job.conversion, terms, 0, own_residue, [&](int j, u64 y) {
      quotient[j] = y;
      overflow.add(y, restore.source(j).weight);
    });
    sum_targets(
        restore, quotient, overflow.value(), [](int) { return u64{0}; },
        [&](int j, u64 x) { at(out, j) = x; });
  } else {
    // The kernel just before this one never writes the addend, so a read-only load is safe.
    const u64* addend =
        kPlain && job.addend && poly < job.addend.polys ? column(job.addend) : nullptr;
    sum_targets(job.conversion, terms, correction.value(), own_residue, [&](int j, u64 x) {
      at(out, j) = addend ? add_mod(x, __ldg(&at(addend, j)), job.conversion.target(j).q) : x;
    });
  }
}

template <Correction kCorrection, bool kRestores>
void launch_conversion(const Launcher& launcher, const ConversionJob& job,
                       const Conversion& restore = {}) {
  const int terms = job.sources + (kRestores ? job.conversion.targets : 0);
  const int threads = terms <= 48 ? 128 : 32;  // within the 48 KiB that every device gives
  const dim3 grid(((job.items << job.log_degree) - 1) / threads + 1);
  launch<conversion_kernel<kCorrection, kRestores>>(
      launcher,
      JAX_HE_TYPE(Geometry){
          .grid = grid, .threads = threads, .shared_bytes = int(terms * threads * sizeof(u64))},
      job, restore);
}

// With one source, a thread for each residue repeats little work and waits for few loads.
void convert_one_source(const Launcher& launcher, const ConversionJob& job) {
  for_each(launcher, job.items, job.conversion.targets, job.log_degree,
           [=] __device__(i64 item, int limb, u32 place) {
             const i64 element = job.out.element_of(item);
             const u32 poly = item - element * job.out.polys;
             const Conversion::Source source = job.conversion.source(0);
             const Conversion::Target target = job.conversion.target(limb);
             const u64 x = job.in.at(element, poly, 0)[place];
             const u64 own = job.own ? job.own.at(element, poly, limb)[place] : 0;
             const bool adds = job.addend && poly < job.addend.polys;
             const u64 addend = adds ? job.addend.at(element, poly, limb)[place] : 0;
             const int noise = job.noise ? job.noise.at<std::int8_t>(element, poly, 0)[place] : 0;
             const u128 sum = u128(scale_source(noisy(x, noise, source.q), source)) *
                                  *job.conversion.matrix_row(limb) +
                              u128(noisy(own, noise, target.q)) * target.own + target.bias;
             job.out.at(element, poly, limb)[place] =
                 add_mod(finish_target(sum, target), addend, target.q);
           });
}

}  // namespace

void convert(const Launcher& launcher, const ConversionJob& job) {
  if (job.sources == 1 && wants_latency(launcher, job.items, job.log_degree))
    return convert_one_source(launcher, job);
  launch_conversion<Correction::kNone, false>(launcher, job);
}

void extend(const Launcher& launcher, const ConversionJob& job) {
  if (extend_in_floats(launcher, job) || extend_in_bytes(launcher, job)) return;
  count_path(Path::kIntegerConversion);
  launch_conversion<Correction::kMontgomery, false>(launcher, job);
}

void divide_and_restore(const Launcher& launcher, const ConversionJob& job,
                        const Conversion& restore) {
  if (divide_and_restore_in_floats(launcher, job, restore) ||
      divide_and_restore_in_bytes(launcher, job, restore))
    return;
  count_path(Path::kIntegerConversion);
  launch_conversion<Correction::kNone, true>(launcher, job, restore);
}

void run(const Convert& work, Stream stream) {
  const int sources = work.conversion.sources, targets = work.conversion.targets;
  const int own = work.has_own ? targets : 0;
  const i64 row = i64{sizeof(u64)} << work.log_degree;
  const Rows in = rows_of(work.in, 1, own + sources, row);
  const ConversionJob job{.log_degree = work.log_degree,
                          .items = work.batch,
                          .conversion = work.conversion,
                          .sources = sources,
                          .in = in.from_limb(own),
                          .out = rows_of(work.out, 1, targets, row),
                          .own = work.has_own ? in : Rows{}};
  if (work.correction == Correction::kRounded)
    return launch_conversion<Correction::kRounded, false>({work, stream}, job);
  (work.correction == Correction::kMontgomery ? extend : convert)({work, stream}, job);
}

}  // namespace jax_he::cuda
