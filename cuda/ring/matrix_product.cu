// A matrix of scalars times a vector of polynomials: on tensor cores, or else in integers.
#include <algorithm>

#include "cuda/arithmetic.cuh"
#include "cuda/bytes.cuh"
#include "cuda/elementwise.cuh"

namespace jax_he::cuda {
namespace {

// A position is one coefficient of one polynomial. This finds it within an input or an output.
__device__ i64 offset_of(const MatrixProduct& work, int limb, i64 position) {
  const int log_degree = work.basis.log_degree;
  return (((position >> log_degree) * work.limbs + limb) << log_degree) +
         (position & bit_range(0, log_degree));
}

i64 divide_up(i64 a, i64 b) { return (a + b - 1) / b; }

// ---- In integers ----

constexpr int kThreads = 128;
constexpr int kOutputs = 8;  // that a thread sums at once, for one coefficient
constexpr int kTerms = 128;  // products below 2^120 that a 128-bit sum takes between reductions
constexpr int kAhead = 4;    // inputs in flight

// Blocks that read the same inputs, for different groups of outputs, are neighbours.
__global__ void __launch_bounds__(kThreads, 6)
    integer_matrix_kernel(const __grid_constant__ MatrixProduct work, u32 groups, u32 pieces,
                          bool followed) {
  await_earlier_kernels(followed);
  const int limb = blockIdx.y, log_degree = work.basis.log_degree;
  const i64 output = blockIdx.x % groups * kOutputs, element = blockIdx.x / groups / pieces;
  const i64 positions = work.polys << log_degree, stride = positions * work.limbs;
  // Threads past the end repeat the last position, so that they reach every barrier, and store
  // nothing.
  const i64 wanted = i64(blockIdx.x / groups % pieces) * kThreads + threadIdx.x;
  const i64 position = min(wanted, positions - 1);
  const i64 offset = offset_of(work, limb, position);
  const u64* in = work.in.at(element) + offset;
  const u64* matrix = work.weights.at(element) + output * work.inputs * work.limbs + limb;
  auto* weights = shared_memory<Vector<u64, 2>[kOutputs / 2]>();

  u128 sums[kOutputs] = {};
  for (i64 start = 0; start < work.inputs; start += kTerms) {
    const int count = min(work.inputs - start, i64{kTerms});
    static_assert(kTerms == kThreads, "a thread stages the weights of one input");
    __syncthreads();
#pragma unroll
    for (int m = 0; m < kOutputs; ++m)
      weights[threadIdx.x][m / 2].words[m % 2] =
          threadIdx.x < count && output + m < work.outputs
              ? matrix[(m * work.inputs + start + threadIdx.x) * work.limbs]
              : 0;
    __syncthreads();

    for (int k = 0; k < count; k += kAhead, in += kAhead * stride) {
      u64 x[kAhead];
#pragma unroll
      for (int i = 0; i < kAhead; ++i) x[i] = k + i < count ? __ldg(in + i * stride) : 0;
#pragma unroll
      for (int i = 0; i < kAhead; ++i)
#pragma unroll
        for (int m = 0; m < kOutputs; m += 2) {
          const Vector<u64, 2> pair = weights[k + i][m / 2];
          sums[m] += u128(x[i]) * pair.words[0], sums[m + 1] += u128(x[i]) * pair.words[1];
        }
    }
#pragma unroll
    for (u128& sum : sums) sum = reduce(sum, work.basis.limbs[limb]);
  }
#pragma unroll
  for (int m = 0; m < kOutputs; ++m)
    if (wanted == position && output + m < work.outputs)
      work.out[(element * work.outputs + output + m) * stride + offset] = sums[m];
}

void launch_integers(const Launcher& launcher, const MatrixProduct& work) {
  const u32 groups = divide_up(work.outputs, kOutputs);
  const u32 pieces = divide_up(work.polys << work.basis.log_degree, kThreads);
  const Geometry geometry{.grid = dim3(work.batch * pieces * groups, work.limbs),
                          .threads = kThreads,
                          .shared_bytes = kTerms * kOutputs * sizeof(u64)};
  count_path(Path::kIntegerMatrix);
  launch<integer_matrix_kernel>(launcher, geometry, work, groups, pieces);
}

// ---- On tensor cores, with the inputs as the terms of bytes.cuh and the outputs as its sums ----

// A warp sums kGroups groups of outputs over kTiles tiles, in 16 * kGroups * kTiles registers. In a
// round it multiplies kSteps groups of inputs while the next round's are in flight. kResident
// blocks share a multiprocessor and kSharedKiB of constants: loads in flight need the rest of L1.
template <int kGroups_, int kSteps_, int kResident_, int kWarps = 8, int kTiles_ = 2,
          int kSharedKiB = 128>
struct Tiling {
  static constexpr int kGroups = kGroups_, kSteps = kSteps_, kResident = kResident_;
  static constexpr int kTiles = kTiles_, kThreads = 32 * kWarps;
  static constexpr int kOutputs = 4 * kGroups, kRound = 4 * kSteps;
  static constexpr int kWidth = 16 * kTiles, kPiece = kWarps * kWidth;  // positions at a time
  static constexpr int kSharedBytes = kSharedKiB * 1024;
  static constexpr int kInputBytes = kGroups * sizeof(ByteBlock) / 4;
  static_assert(kSharedBytes / kInputBytes <= 4096, "a column must stay below 2^31");
};

// Preparing a weight for the tensor cores costs as much as dozens of products in integers, so it
// pays only if so many positions share the weight.
constexpr int kLeastPositions = 128;

// Arithmetic modulo one prime, on the way into the tensor cores and out of them.
class ByteArithmetic {
 public:
  __device__ ByteArithmetic(const Limb& limb, int bits)
      : wide_(limb, bits), two_to_96_(Wide60::twiddle(reduce(u128(1) << 96, limb), limb)) {}

  // Stores weight * 256^b * 2^32 modulo q for each b, as numbers below 2q.
  __device__ void spread(u64 weight, ByteBlock& block, int output, int input) const {
    const u64 scaled = wide_.scale(weight, two_to_96_);  // below 3q
    u64 constants[2][4];
#pragma unroll
    for (int b = 0; b < 4; ++b) {
      constants[1][b] = divide(u32(scaled << 8 * b), scaled >> (32 - 8 * b));  // below 3q / 256 + q
      constants[0][b] = divide(constants[1][b], 0);
    }
    block.set(output, input, constants);
  }

  // Returns value i of a sum, in [0, q). 4096 inputs give less than 2^23 * 2q, and so less than
  // q / 256 + q after the division.
  template <int kTiles>
  __device__ u64 residue(const ByteSum<kTiles>& sum, int i) const {
    u64 halves[2] = {};
#pragma unroll
    for (int byte = 0; byte < 8; ++byte)
      halves[byte / 4] += u64(sum.column(i, byte)) * (1u << byte % 4 * 8);
    return fold(divide(halves[0], halves[1]), wide_.q);
  }

 private:
  // Montgomery's x / 2^32 modulo q, for x = low + high * 2^32. Returns less than x / 2^32 + q.
  __device__ u64 divide(u64 low, u64 high) const {
    return short_montgomery(low, wide_.q, wide_.minus_inverse) + high;
  }

  Wide60 wide_;
  SplitTwiddle two_to_96_;
};

// Fills blocks[step][group] from the corner of a matrix. Weights outside that corner are zero.
template <class T>
__device__ void fill_blocks(ByteBlock* blocks, const ByteArithmetic& arithmetic,
                            const MatrixProduct& work, const u64* corner, int outputs, int inputs) {
  constexpr int kInFlight = 2 * T::kSteps;
  const int count = (inputs + T::kRound - 1) / T::kRound * T::kRound * T::kOutputs;
  for (u32 first = threadIdx.x; first < count; first += kInFlight * T::kThreads) {
    u64 weights[kInFlight];
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      const u32 index = first + i * T::kThreads;
      const int m = index / 4 % T::kOutputs, k = index / 4 / T::kOutputs * 4 + index % 4;
      weights[i] =
          m < outputs && k < inputs ? __ldg(corner + (m * work.inputs + k) * work.limbs) : 0;
    }
#pragma unroll
    for (int i = 0; i < kInFlight; ++i)
      if (const u32 index = first + i * T::kThreads; index < count)
        arithmetic.spread(weights[i], blocks[index / 16], index / 4 % 4, index % 4);
  }
}

// A band is T::kOutputs outputs, and a piece T::kPiece positions. A block takes one band through
// every `spans`th piece. Blocks that read the same inputs are neighbours. Shared memory holds the
// constants of `chunk` inputs at a time, and between chunks the partial sums are kept in the
// result.
template <class T>
__global__ void __launch_bounds__(T::kThreads, T::kResident)
    byte_matrix_kernel(const __grid_constant__ MatrixProduct work, u32 bands, u32 spans, int chunk,
                       bool followed) {
  await_earlier_kernels(followed);
  const int limb = blockIdx.y, lane = threadIdx.x % 32, t = lane % 4;
  const i64 output = i64(blockIdx.x % bands) * T::kOutputs, element = blockIdx.x / bands / spans;
  const int outputs = min(work.outputs - output, i64{T::kOutputs});
  const i64 positions = work.polys << work.basis.log_degree, stride = positions * work.limbs;
  const i64 first = i64(blockIdx.x / bands % spans) * T::kPiece + threadIdx.x / 32 * T::kWidth;
  const i64 hop = i64(spans) * T::kPiece, place = t * stride + lane / 4 * 2;
  const u64* in = work.in.at(element) + place;
  const u64* matrix = work.weights.at(element) + output * work.inputs * work.limbs + limb;
  u64* out = work.out + (element * work.outputs + output) * stride + place;
  const u64 q = work.basis.limbs[limb].q;
  const ByteArithmetic arithmetic(work.basis.limbs[limb], work.basis.bits);
  auto* blocks = shared_memory<ByteBlock>();

  for (i64 start = 0; start < work.inputs; start += chunk, in += chunk * stride) {
    const int inputs = min(work.inputs - start, i64{chunk});
    // Rows past the last input are not loaded.
    u64 ahead[T::kSteps][T::kTiles][2] = {};
    const auto fetch = [&](const u64* from, int rows) {
#pragma unroll
      for (int step = 0; step < T::kSteps; ++step, from += 4 * stride)
#pragma unroll
        for (int tile = 0; tile < T::kTiles; ++tile)
          if (4 * step + t < rows) load_once(from + 16 * tile, ahead[step][tile]);
    };
    const u64* from = in + offset_of(work, limb, first);
    fetch(from, first < positions ? inputs : 0);
    __syncthreads();
    fill_blocks<T>(blocks, arithmetic, work, matrix + start * work.limbs, outputs, inputs);
    __syncthreads();

    for (i64 position = first; position < positions; position += hop) {
      ByteSum<T::kTiles> sums[T::kGroups];
      const u64* const next = in + offset_of(work, limb, position + hop);
      const int next_rows = position + hop < positions ? inputs : 0;
#pragma unroll 1
      for (int k = 0; k < inputs; k += T::kRound) {
        // The selects, `unhoisted` and the barrier keep the order: take the terms, start every
        // load, multiply. Otherwise ptxas copies the terms at each use, and loads late.
        ByteTerm<T::kTiles> terms[T::kSteps];
#pragma unroll
        for (int step = 0; step < T::kSteps; ++step)
#pragma unroll
          for (int i = 0; i < 2 * T::kTiles; ++i) {
            const u64 x = k + 4 * step + t < inputs ? ahead[step][i / 2][i % 2] : 0;
            terms[step].set(i, u64(unhoisted(x >> 32)) << 32 | unhoisted(x));
          }
        const int rows = inputs - k - T::kRound;
        from = rows > 0 ? from + T::kRound * stride : next;
        fetch(from, rows > 0 ? rows : next_rows);
        __syncwarp();
#pragma unroll
        for (int step = 0; step < T::kSteps; ++step)
#pragma unroll
          for (int group = 0; group < T::kGroups; ++group)
            sums[group].add(blocks[(k / 4 + step) * T::kGroups + group], lane, terms[step]);
      }

      u64* const column = out + offset_of(work, limb, position);
      const auto for_each_pair = [&](auto visit) {
#pragma unroll
        for (int group = 0; group < T::kGroups; ++group)
#pragma unroll
          for (int tile = 0; tile < T::kTiles; ++tile)
            visit(group, tile, 4 * group + t < outputs,
                  reinterpret_cast<Pair<u64>*>(column + 4 * group * stride + 16 * tile));
      };
      Pair<u64> results[T::kGroups][T::kTiles];
      for_each_pair([&](int group, int tile, bool, Pair<u64>*) {
        results[group][tile] = {arithmetic.residue(sums[group], 2 * tile),
                                arithmetic.residue(sums[group], 2 * tile + 1)};
      });
      if (start)
        for_each_pair([&](int group, int tile, bool real, Pair<u64>* pair) {
          const Pair<u64> earlier = real ? *pair : Pair<u64>{};
          auto& words = results[group][tile].words;
          words[0] = add_mod(words[0], earlier.words[0], q);
          words[1] = add_mod(words[1], earlier.words[1], q);
        });
      for_each_pair([&](int group, int tile, bool real, Pair<u64>* pair) {
        if (real) *pair = results[group][tile];
      });
    }
  }
}

// Over how many blocks to spread each of `tasks` tasks of `pieces` pieces, when the device holds
// `slots` blocks at once. More blocks fill the last wave better, but starting a block costs as much
// as half a piece.
i64 best_spans(i64 tasks, i64 pieces, i64 slots) {
  const auto cost = [&](i64 spans) {
    return divide_up(tasks * spans, slots) * (2 * divide_up(pieces, spans) + 1);
  };
  i64 best = 1;
  for (int waves = 1; waves <= 8; ++waves) {
    const i64 spans = std::clamp<i64>(waves * slots / tasks, 1, pieces);
    if (cost(spans) < cost(best)) best = spans;
  }
  return best;
}

template <class T>
bool launch_tiling(const Launcher& launcher, const MatrixProduct& work) {
  constexpr auto kKernel = byte_matrix_kernel<T>;
  const Device& device = launcher.device;
  if (work.basis.degree() < T::kWidth) return false;
  const int room = least(T::kSharedBytes, device.shared_bytes) / T::kResident;
  const i64 rounds = divide_up(work.inputs, T::kRound);
  const i64 chunks = divide_up(rounds, room / (T::kRound * T::kInputBytes));
  const int chunk = divide_up(rounds, chunks) * T::kRound;

  const i64 bands = divide_up(work.outputs, T::kOutputs);
  const i64 spans = best_spans(work.batch * work.limbs * bands,
                               divide_up(work.polys << work.basis.log_degree, T::kPiece),
                               T::kResident * device.multiprocessors);
  const Geometry geometry{.grid = dim3(work.batch * spans * bands, work.limbs),
                          .threads = T::kThreads,
                          .shared_bytes = chunk * T::kInputBytes};
  if (!fits<kKernel>(launcher, geometry)) return false;
  count_path(Path::kTensorCoreMatrix);
  launch<kKernel>(launcher, geometry, work, u32(bands), u32(spans), chunk);
  return true;
}

bool launch_bytes(const Launcher& launcher, const MatrixProduct& work) {
  if (!launcher.device.ampere || launcher.avoid & kAvoidFusion ||
      work.polys << work.basis.log_degree < kLeastPositions)
    return false;
  // Few inputs put few loads in flight, so small matrices need more warps.
  const i64 side = std::max(work.outputs, work.inputs);
  // The arguments are kGroups, kSteps and kResident.
  if (side <= 4) return launch_tiling<Tiling<1, 1, 3>>(launcher, work);
  if (side <= 8) return launch_tiling<Tiling<2, 2, 2>>(launcher, work);
  // As few bands of up to 16 outputs as possible, since each reads every input. Then as few groups
  // of four in a band as cover the outputs.
  switch (divide_up(work.outputs, 4 * divide_up(work.outputs, 16))) {
    case 1:
      return launch_tiling<Tiling<1, 4, 2>>(launcher, work);
    case 2:
      return launch_tiling<Tiling<2, 4, 1>>(launcher, work);
    case 3:
      return launch_tiling<Tiling<3, 4, 1>>(launcher, work);
    default:
      return launch_tiling<Tiling<4, 4, 1>>(launcher, work);
  }
}

}  // namespace

void run(const MatrixProduct& work, Stream stream) {
  const Launcher launcher(work, stream);
  if (!launch_bytes(launcher, work)) launch_integers(launcher, work);
}

}  // namespace jax_he::cuda
