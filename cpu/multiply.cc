// BEHZ multiplication, in the steps that jax_he/bfv/_ops/behz.py sets out.
#include "cpu/key_switch.h"

namespace jax_he::cpu {
namespace {

// The product of one pair of ciphertexts. Scratch holds a block of rows for each prime, those of Q
// first: the polynomials of x and y, which the tensor product then overwrites. A free modulus has
// one more block. That fits, since `Multiply::scratch_rows` also counts rows for the product, which
// the CPU computes in place.
class Multiplication {
 public:
  Multiplication(const Multiply& work, i64 element, u64* scratch)
      : work_(work),
        log_degree_(work.basis.log_degree),
        degree_(work.basis.degree()),
        x_(work.x.at(element)),
        y_(work.y.at(element)),
        factors_(x_ == y_ && work.x_size == work.y_size ? work.x_size : work.x_size + work.y_size),
        size_(work.x_size + work.y_size - 1),
        blocks_{scratch, (size_ + 1) * degree_} {}

  static i64 prime_cost(const Multiply& work) {
    return 2 * (work.x_size + work.y_size) * transform_cost(work.basis.log_degree);
  }

  void run(u64* out, const Team& team) const {
    extend(team);
    team.for_each(work_.limbs + work_.auxiliary_limbs, prime_cost(work_),
                  [&](int index, int) { tensor(index); });
    divide_and_restore(out, team);
  }

 private:
  // Polynomial i of x and y together, modulo Q.
  Rows<const u64> factor(int i) const {
    const i64 poly = work_.limbs * degree_;
    return {i < work_.x_size ? x_ + i * poly : y_ + (i - work_.x_size) * poly, degree_};
  }

  void extend(const Team& team) const {
    const Converter extend(work_, log_degree_, work_.extend, Correction::kMontgomery);
    team.for_each_tile(factors_, log_degree_, extend.cost(), [&](int i, i64 begin, i64 count) {
      extend.apply({factor(i).from(0, begin)}, blocks_.from(work_.limbs, i * degree_ + begin),
                   count);
    });
  }

  void tensor(int index) const {
    const bool in_q = index < work_.limbs;
    const Basis& basis = in_q ? work_.basis : work_.auxiliary;
    const Prime prime(basis, in_q ? index : index - work_.limbs);
    const RowKernels<u64>& kernels = kernels_for(work_, log_degree_).of(basis);
    const Rows<u64> rows{blocks_[index], degree_};
    for (int i = 0; i < factors_; ++i)
      kernels.forward(prime, in_q ? factor(i)[index] : rows[i], rows[i]);
    const i64 tile = std::min(kTile, degree_);
    for (i64 begin = 0; begin < degree_; begin += tile)
      convolve(kernels, prime.limb, rows.from(0, begin), tile);
    for (int k = 0; k < size_; ++k) kernels.inverse(prime, rows[k], rows[k]);
  }

  // Multiplies x and y as polynomials in the secret key, in place. A square has no rows for y.
  void convolve(const RowKernels<u64>& kernels, const Limb& limb, Rows<u64> rows, i64 count) const {
    const Rows<u64> x = rows, y = rows.from(factors_ - work_.y_size);
    alignas(64) u64 product[kMaxSize][kTile];
    for (int k = 0; k < size_; ++k) {
      const u64 *a[kMaxSize], *b[kMaxSize];
      int terms = 0;
      for (int i = std::max(0, k + 1 - work_.y_size); i <= k && i < work_.x_size; ++i, ++terms)
        a[terms] = x[i], b[terms] = y[k - i];
      kernels.dot(limb, a, b, terms, product[k], count);
    }
    for (int k = 0; k < size_; ++k) std::copy_n(product[k], count, rows[k]);
  }

  void divide_and_restore(u64* out, const Team& team) const {
    const Converter divide(work_, log_degree_, work_.divide);
    const Converter restore(work_, log_degree_, work_.restore, Correction::kRounded);
    team.for_each_tile(size_, log_degree_, 2 * divide.cost(), [&](int k, i64 begin, i64 count) {
      const Rows<u64> in_q = blocks_.from(0, k * degree_ + begin), in_b = in_q.from(work_.limbs);
      Converter::Inputs inputs{in_q};
      inputs.own = in_b;
      inputs.unowned = work_.divide.targets - work_.auxiliary_limbs;  // the free modulus, if any
      divide.apply(inputs, in_b, count);
      restore.apply({in_b}, {out + k * work_.limbs * degree_ + begin, degree_}, count);
    });
  }

  const Multiply& work_;
  int log_degree_;
  i64 degree_;
  const u64 *x_, *y_;
  int factors_, size_;  // distinct polynomials in the operands; polynomials in the product
  Rows<u64> blocks_;
};

}  // namespace

void run(const Multiply& work, const Workers& workers) {
  const int sizes = work.x_size + work.y_size, special = work.switching.special;
  const i64 poly = work.limbs * work.basis.degree();
  const auto multiply = [&](i64 element, u64* slot, const Team& team) {
    if (!special)
      return Multiplication(work, element, slot).run(work.out + element * (sizes - 1) * poly, team);
    u64 *product = slot, *scratch = slot + 3 * poly;
    Multiplication(work, element, scratch).run(product, team);
    KeySwitcher(work, work.basis, work.switching)
        .apply(element, product + 2 * poly, {product, product + poly},
               work.out + element * 2 * poly, scratch, team);
  };
  const i64 cost = (work.limbs + work.auxiliary_limbs) * Multiplication::prime_cost(work);
  const i64 slot_rows = Multiply::scratch_rows(work.limbs, work.auxiliary_limbs, sizes, special);
  Team(workers).for_each_element(work.batch, cost, work.scratch, slot_rows, work.basis.log_degree,
                                 multiply);
}

}  // namespace jax_he::cpu
