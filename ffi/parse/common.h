// What the parsers of several layers share.
#pragma once

#include <string>

#include "ffi/parse.h"

namespace jax_he {

constexpr i64 kMaxAxis = i64{1} << 40;

// The trailing axes [limbs, N, words] of a result or an operand.
struct RowShape {
  int limbs, log_degree;
  i64 degree, words;
};

// Of the first result, or of the first operand, which then has 64-bit residues.
RowShape result_rows(Call& call, int most = kMaxLimbs);
RowShape operand_rows(Call& call, int most = kMaxLimbs);

// Reads a basis of any arithmetic that suits the rows.
Basis ring_basis(Call& call, const RowShape& rows, bool twiddles);
// Reads a basis of at least `limbs` primes below 2^60, in 64-bit words.
Basis chain_basis(Call& call, const RowShape& rows, int limbs, bool twiddles,
                  const std::string& prefix = "");
// The same, for an operation whose kernels take one arithmetic for all primes.
Basis scheme_basis(Call& call, const RowShape& rows, int limbs, bool twiddles,
                   const std::string& prefix = "");
// Reads one table that holds `count` conversions of one size.
Conversion conversion(Call& call, int sources, int targets, int count = 1);
u32 galois_element(Call& call, const RowShape& rows, bool allow_zero);

// Reads the key, which is operand `index` and has at most `most` primes, and the table of ModUp.
// Returns the key's prime count, or 0 if the key does not fit.
int parse_mod_up(Call& call, int index, const RowShape& rows, SwitchingKey& switching, int most);
// The same, and then the table of ModDown.
int parse_switching(Call& call, int index, const RowShape& rows, SwitchingKey& switching);
// Reads the tables for lifting the key, if the call has them. The caller sets `lifting.basis`.
void parse_lifting(Call& call, const RowShape& rows, SwitchingKey& switching);
void require_key_basis(Call& call, const Basis& basis, int key_limbs);

inline u64* wide(void* data) { return static_cast<u64*>(data); }

}  // namespace jax_he
