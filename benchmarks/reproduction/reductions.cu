// The command that times and checks the methods of products.cuh and butterflies.cuh.
//
//   reductions STEPS MODULUS...
//
// prints "name <tab> modulus <tab> nanoseconds per product" for each method that takes the modulus.
//
//   reductions butterflies STEPS MODULUS
//
// prints the same for a butterfly: ours with that modulus, and Wang et al.'s with 2^64 - 2^32 + 1.
//
// Built by nvcc it runs on the GPU; built as C++ it runs the same arithmetic on one core.
#include <cstdlib>
#include <string>

#include "butterflies.cuh"
#include "products.cuh"

using namespace jax_he;
using namespace jax_he::bench;

int main(int count, char** arguments) {
  const bool butterflies = count > 1 && arguments[1] == std::string("butterflies");
  if (butterflies) --count, ++arguments;
  const int steps = count > 2 ? std::atoi(arguments[1]) : 0;
  if (steps < 1) fail("Usage: reductions [butterflies] STEPS MODULUS..., with at least one step.");
  for (int i = 2; i < count; ++i) {
    const u64 q = std::strtoull(arguments[i], nullptr, 10);
    if (q < 3 || q % 2 == 0 || q >> 62)
      fail(std::string("The modulus ") + arguments[i] + " must be odd, and from 3 to below 2^62.");
    if (!butterflies)
      (q >> 30 ? measure_all<u64> : measure_all<u32>)(Problem(q, steps));
    else if (bit_length(q) <= ByFloat64::kMaxBits)
      measure_butterflies("FP64", Float64Butterflies(q), steps);
    else
      fail(std::string("The modulus ") + arguments[i] + " must be below 2^50 for butterflies.");
  }
  if (butterflies) {
    measure_butterflies("2^64 - 2^32 + 1", SolinasButterflies<0>(), steps);
    measure_butterflies("2^64 - 2^32 + 1, by shifts", SolinasButterflies<24>(), steps);
  }
}
