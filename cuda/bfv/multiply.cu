// BEHZ multiplication, in the four steps of jax_he/bfv/_ops/behz.py: extend the factors from Q to
// an auxiliary base B, take the tensor product in both, divide by Q / t, and restore the result to
// Q.
#include <algorithm>

#include "cuda/rlwe/steps.h"

namespace jax_he::cuda {
namespace {

void multiply(const Launcher& launcher, const Multiply& work, i64 first, i64 elements,
              const Rows& out, Arena arena) {
  const int limbs = work.limbs, extra = work.auxiliary_limbs, log_degree = work.basis.log_degree;
  const i64 row = row_bytes(work.basis);
  const bool square = work.x.data == work.y.data && work.x_size == work.y_size &&
                      work.x.elements == work.batch && work.y.elements == work.batch;
  const Rows x = rows_of(work.x, work.x_size, limbs, row).from_element(first);
  const Rows y = square ? Rows{} : rows_of(work.y, work.y_size, limbs, row).from_element(first);
  const Rows x_extended = arena.take(work.x_size, extra),
             y_extended = square ? Rows{} : arena.take(work.y_size, extra);
  const Rows x_work = arena.take(work.x_size, limbs),
             y_work = square ? Rows{} : arena.take(work.y_size, limbs);
  const Rows in_q = arena.take(out.polys, limbs), in_b = arena.take(out.polys, extra);

  const TensorJob over_b{.primes = leading(work.auxiliary, extra),
                         .elements = elements,
                         .x = x_extended,
                         .y = y_extended,
                         .out = in_b};
  const TensorJob over_q{
      .primes = leading(work.basis, limbs), .elements = elements, .x = x, .y = y, .out = in_q};
  // The extended factors may be transformed in place, but the operands may not.
  const TensorJob transformed{
      .primes = over_q.primes, .elements = elements, .x = x_work, .y = y_work, .out = in_q};
  const bool floats = work.basis.arithmetic == Arithmetic::kFloat &&
                      work.auxiliary.arithmetic == Arithmetic::kFloat;
  for_factors({over_q}, [&](int polys, auto rows) {
    extend(launcher, JAX_HE_TYPE(ConversionJob){.log_degree = log_degree,
                                                .items = elements * polys,
                                                .conversion = work.extend,
                                                .sources = limbs,
                                                .in = rows(over_q),
                                                .out = rows(over_b),
                                                .floats = floats});
  });
  if (work.auxiliary.arithmetic == work.basis.arithmetic) {
    tensor(launcher, {over_b, over_q}, {over_b, transformed});
  } else {
    tensor(launcher, {over_b}, {over_b});
    tensor(launcher, {over_q}, {transformed});
  }
  const ConversionJob division{.log_degree = log_degree,
                               .items = elements * out.polys,
                               .conversion = work.divide,
                               .sources = limbs,
                               .in = in_q,
                               .out = out,
                               .own = in_b,
                               .floats = floats,
                               .unowned = work.divide.targets - extra};
  divide_and_restore(launcher, division, work.restore);
}

i64 tensor_rows(const Multiply& work) {
  return Multiply::scratch_rows(work.limbs, work.auxiliary_limbs, work.x_size + work.y_size,
                                /*special=*/0);
}

i64 switch_rows(const Multiply& work) {
  return KeySwitch::scratch_rows(work.limbs, work.switching.special);
}

void multiply_in_chunks(const Launcher& launcher, const Multiply& work, i64 first, i64 elements,
                        const Rows& out, const Scratch& scratch) {
  const auto chunk = [&](i64 done, i64 count, Arena arena) {
    multiply(launcher, work, first + done, count, out.from_element(done), arena);
  };
  for_chunks(elements, scratch, tensor_rows(work), work.basis, chunk);
}

void relinearize_in_chunks(const Launcher& launcher, const Multiply& work, i64 first, i64 elements,
                           const Rows& products, const Rows& lifted, const Scratch& scratch) {
  const bool fused = fuses_key_product(launcher, work.basis, work.switching.special, elements);
  const Rows out = rows_of(work.out, 2, work.limbs, row_bytes(work.basis));
  const auto chunk = [&](i64 done, i64 count, Arena arena) {
    const Rows from = products.from_element(done), to = out.from_element(first + done);
    if (lifted)
      return switch_by_lifted_key(launcher, work.switching, lifted, count, from, to, arena);
    switch_key(launcher, work.basis, work.switching, first + done, count, from, to, fused, arena);
  };
  // The fused kernels keep only a remainder of each sum.
  const i64 rows = lifted ? lifted_rows(work.switching) : fused ? 2 : switch_rows(work);
  for_chunks(elements, scratch, rows, work.basis, chunk);
}

}  // namespace

void run(const Multiply& work, Stream stream) {
  const Launcher launcher(work, stream);
  Scratch all = work.scratch;
  if (!work.switching.special) {
    const Rows out =
        rows_of(work.out, work.x_size + work.y_size - 1, work.limbs, row_bytes(work.basis));
    return multiply_in_chunks(launcher, work, 0, work.batch, out, all);
  }

  // A fused key switch needs a large batch to fill the device, and hardly any scratch. So up to
  // half of the scratch collects products, which are then switched together. The steps before and
  // after that work in chunks, in the rest.
  const i64 product_rows = 3 * work.limbs;
  const i64 step_rows = std::max(tensor_rows(work), switch_rows(work));
  const Rows lifted = lift_key(launcher, work.basis, work.switching, work.batch, step_rows, all);
  const i64 reserved = std::max(step_rows, all.rows / 2);
  const auto group = [&](i64 first, i64 elements, Arena arena) {
    const Rows products = arena.take(3, work.limbs);
    const i64 taken = elements * product_rows;
    const Scratch rest{.data = all.data + taken * work.basis.degree(), .rows = all.rows - taken};
    multiply_in_chunks(launcher, work, first, elements, products, rest);
    relinearize_in_chunks(launcher, work, first, elements, products, lifted, rest);
  };
  for_chunks(work.batch, {.data = all.data, .rows = all.rows - reserved}, product_rows, work.basis,
             group);
}

}  // namespace jax_he::cuda
