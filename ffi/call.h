// Checked access to the buffers and attributes of one custom call.
#pragma once

#include <initializer_list>
#include <string>

#include "jax_he/operations.h"
#include "xla/ffi/api/ffi.h"

namespace jax_he {

namespace ffi = xla::ffi;

// Operands and results are uint32 arrays shaped [batch..., core..., words]. The first result
// fixes the batch; each operand has the same number of batch axes, of that size or of size 1.
// Operands are read in order. After the first fault every method returns something harmless, and
// `error` says what was wrong, so a parser reads straight through and is checked once.
class Call {
 public:
  using Shape = std::initializer_list<i64>;

  Call(ffi::RemainingArgs operands, ffi::RemainingRets results, ffi::Dictionary attributes);

  // Needs 0 <= value <= `most`.
  i64 attribute(const char* name, i64 most);
  // The size of an axis, counted from the end (1 is the word axis), which must be in [1, most].
  i64 operand_axis(int operand, int from_end, i64 most);
  i64 result_axis(int from_end, i64 most);

  // The first result, whose leading axes become the batch.
  void* first_result(Shape core);
  void* next_result(Shape core);
  // The first result and the next operand, which have one shape and 64-bit words.
  Update update(Shape core);
  Scratch scratch(i64 rows, int log_degree);

  Operand operand(Shape core);
  // A table of exactly `words` 64-bit words.
  const u64* table(i64 words);
  // Reads the attributes `<prefix>bits` and `<prefix>arithmetic`, the limb table and, if asked,
  // the twiddles. It must hold at least `limbs` primes.
  Basis basis(int log_degree, int limbs, bool twiddles, const std::string& prefix = "");

  void require(bool condition, const char* rule);
  i64 batch() const { return batch_size_; }
  // Empty if all is well and every buffer was read.
  const std::string& error();

 private:
  struct Buffer {
    void* data;
    ffi::Span<const i64> shape;
  };

  Buffer buffer(bool result, size_t index);
  i64 axis(const Buffer& buffer, int from_end, i64 most);
  bool has_core(const Buffer& buffer, Shape core, const char* what);
  void fail(const std::string& message);

  ffi::RemainingArgs operands_;
  ffi::RemainingRets results_;
  ffi::Dictionary attributes_;
  size_t next_operand_ = 0, next_result_ = 0;
  ffi::Span<const i64> batch_shape_;
  i64 batch_size_ = 0;
  std::string error_;
};

}  // namespace jax_he
