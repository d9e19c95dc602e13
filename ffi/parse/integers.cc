// The operations on long integers.
#include <algorithm>

#include "ffi/parse/common.h"

namespace jax_he {
namespace {

constexpr i64 kMaxWords = 1 << 24, kMaxBits = kMaxWords * Window::kWordBits;

Window parse_window(Call& call) {
  const Window window{call.attribute("start", kMaxBits), call.attribute("bits_kept", kMaxBits)};
  call.require(window.bits >= 1, "a window needs at least one bit");
  return window;
}

// For an operation that carries through `length` words.
u64* carry_scratch(Call& call, i64 length, i64 words) {
  call.require(call.batch() <= INT32_MAX / carry_tiles(length), "the batch has too many integers");
  return wide(call.next_result({words, 2}));
}

// Reads the weights and the basis.
void parse_convolution(Call& call, const RowShape& rows, ConvolutionWork& work) {
  call.require(work.rows % 2, "a convolution needs an odd number of rows");
  work.weights = call.table(work.rows * work.rows * rows.limbs);
  work.basis = scheme_basis(call, rows, rows.limbs, /*twiddles=*/false);
  call.require(work.basis.count == rows.limbs && (rows.limbs == 3 || rows.limbs == 4) &&
                   work.basis.bits == ConvolutionWork::kPrimeBits,
               "a convolution needs three or four primes of 50 bits");
}

}  // namespace

void parse(Call& call, AddIntegers& work) {
  work.kind = AddIntegers::Kind(call.attribute("kind", AddIntegers::kFold));
  work.window = parse_window(call);
  work.a_words = call.operand_axis(0, 2, kMaxWords);
  work.b_words = call.operand_axis(1, 2, kMaxWords);
  work.length = work.window.reach();
  if (work.kind == AddIntegers::kFold)
    work.length = std::max({work.length, work.a_words, work.b_words});
  work.out = wide(call.first_result({work.window.words(), 2}));
  work.a = call.operand({work.a_words, 2});
  work.b = call.operand({work.b_words, 2});
  work.scratch = carry_scratch(call, work.length, AddIntegers::scratch_words(work.length));
}

void parse(Call& call, Spread& work) {
  const RowShape rows = result_rows(call);
  work.rows = call.result_axis(4, Spread::kMaxRows);
  work.words = call.operand_axis(0, 2, work.rows * rows.degree);
  work.out = wide(call.first_result({work.rows, rows.limbs, rows.degree, 2}));
  work.in = call.operand({work.words, 2});
  parse_convolution(call, rows, work);
}

void parse(Call& call, Collect& work) {
  const RowShape rows = operand_rows(call);
  work.rows = call.operand_axis(0, 4, Collect::kMaxRows);
  work.first = call.attribute("first", kMaxWords);
  work.window = parse_window(call);
  work.out = wide(call.first_result({work.window.words(), 2}));
  work.in = call.operand({work.rows, rows.limbs, rows.degree, 2});
  work.cofactors = call.table(Collect::kCofactorWords * (rows.limbs + 1));
  parse_convolution(call, rows, work);
  const i64 length = work.window.reach();
  work.scratch = carry_scratch(call, length, Collect::scratch_words(length));
}

}  // namespace jax_he
