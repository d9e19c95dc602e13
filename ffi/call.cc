#include "call.h"

#include <algorithm>

namespace jax_he {
namespace {

template <class Sizes>
std::string describe(const Sizes& sizes) {
  std::string text;
  for (i64 size : sizes) text += (text.empty() ? "" : ", ") + std::to_string(size);
  return "[" + text + "]";
}

template <class Sizes>
i64 product(const Sizes& sizes) {
  i64 total = 1;
  for (i64 size : sizes) total *= size;
  return total;
}

}  // namespace

Call::Call(ffi::RemainingArgs operands, ffi::RemainingRets results, ffi::Dictionary attributes)
    : operands_(operands), results_(results), attributes_(attributes) {}

void Call::fail(const std::string& message) {
  if (error_.empty()) error_ = message;
}

void Call::require(bool condition, const char* rule) {
  if (!condition) fail(rule);
}

const std::string& Call::error() {
  require(next_operand_ == operands_.size(), "too many operands");
  require(next_result_ == results_.size(), "too many results");
  return error_;
}

i64 Call::attribute(const char* name, i64 most) {
  auto value = attributes_.get<i64>(name);
  if (value.has_value() && *value >= 0 && *value <= most) return *value;
  fail(std::string("attribute ") + name + " must be an int64 from 0 to " + std::to_string(most));
  return 0;
}

Call::Buffer Call::buffer(bool result, size_t index) {
  const auto check = [&](const ffi::AnyBuffer& any) -> Buffer {
    require(any.element_type() == ffi::DataType::U32, "every buffer must be uint32");
    return {any.untyped_data(), any.dimensions()};
  };
  if (result) {
    if (auto any = results_.get<ffi::AnyBuffer>(index); any.has_value()) return check(**any);
  } else if (auto any = operands_.get<ffi::AnyBuffer>(index); any.has_value()) {
    return check(*any);
  }
  fail(result ? "too few results" : "too few operands");
  return {};
}

i64 Call::axis(const Buffer& buffer, int from_end, i64 most) {
  const i64 index = i64(buffer.shape.size()) - from_end;
  if (index >= 0 && buffer.shape[index] >= 1 && buffer.shape[index] <= most)
    return buffer.shape[index];
  fail("axis -" + std::to_string(from_end) + " of " + describe(buffer.shape) +
       " must be from 1 to " + std::to_string(most));
  return 1;
}

i64 Call::operand_axis(int operand, int from_end, i64 most) {
  return axis(buffer(false, operand), from_end, most);
}

i64 Call::result_axis(int from_end, i64 most) { return axis(buffer(true, 0), from_end, most); }

bool Call::has_core(const Buffer& buffer, Shape core, const char* what) {
  if (buffer.shape.size() == batch_shape_.size() + core.size() &&
      std::equal(core.begin(), core.end(), buffer.shape.end() - core.size()))
    return true;
  fail(std::string(what) + " is shaped " + describe(buffer.shape) + ", but must be the batch " +
       describe(batch_shape_) + " followed by " + describe(core));
  return false;
}

void* Call::first_result(Shape core) {
  const Buffer result = buffer(true, 0);
  if (result.shape.size() >= core.size())
    batch_shape_ = {result.shape.begin(), result.shape.size() - core.size()};
  batch_size_ = product(batch_shape_);
  return next_result(core);
}

void* Call::next_result(Shape core) {
  const Buffer result = buffer(true, next_result_++);
  if (has_core(result, core, "a result"))
    require(std::equal(batch_shape_.begin(), batch_shape_.end(), result.shape.begin()),
            "all results must have one batch shape");
  return result.data;
}

Update Call::update(Shape core) {
  void* result = first_result(core);
  const Operand original = operand(core);
  require(original.elements == batch_size_, "the first operand must not be broadcast");
  return {static_cast<const u64*>(original.data), static_cast<u64*>(result),
          batch_size_ * product(core) / 2};
}

Scratch Call::scratch(i64 rows, int log_degree) {
  const Buffer result = buffer(true, next_result_++);
  const Scratch scratch{static_cast<u64*>(result.data), product(result.shape) / 2 >> log_degree};
  if (scratch.rows < rows)
    fail("scratch has " + std::to_string(scratch.rows) + " rows, but needs " +
         std::to_string(rows));
  return scratch;
}

Operand Call::operand(Shape core) {
  const Buffer input = buffer(false, next_operand_++);
  Operand operand{};
  operand.data = input.data, operand.elements = 1;
  if (!has_core(input, core, "an operand")) return operand;

  // From the innermost batch axis outwards, gathers the axes that the operand has into runs.
  i64 divisor = 1;
  bool in_run = false;
  for (i64 index = i64(batch_shape_.size()) - 1; index >= 0; --index) {
    const i64 size = batch_shape_[index], own = input.shape[index];
    if (own != size && own != 1)
      fail("an operand shaped " + describe(input.shape) + " does not broadcast to the batch " +
           describe(batch_shape_));
    if (size == 1) continue;
    if (own == size && !in_run) {
      require(operand.run_count < Operand::kMaxRuns, "an operand broadcasts over too many axes");
      if (!error_.empty()) return operand;
      const i64 stride = operand.elements * product(core) * i64(sizeof(u32));
      operand.runs[operand.run_count++] = {divisor, /*size=*/1, stride};
    }
    in_run = own == size;
    if (in_run) operand.runs[operand.run_count - 1].size *= size, operand.elements *= size;
    divisor *= size;
  }
  if (in_run) operand.runs[operand.run_count - 1].size = 0;
  return operand;
}

const u64* Call::table(i64 words) {
  const Buffer input = buffer(false, next_operand_++);
  if (product(input.shape) != 2 * words)
    fail("a table is shaped " + describe(input.shape) + ", but must hold " + std::to_string(words) +
         " 64-bit words");
  return static_cast<const u64*>(input.data);
}

Basis Call::basis(int log_degree, int limbs, bool twiddles, const std::string& prefix) {
  Basis basis{};
  basis.log_degree = log_degree;
  basis.count = operand_axis(next_operand_, 3, kMaxChainLimbs);
  basis.bits = attribute((prefix + "bits").c_str(), kWidePrimeBits);
  basis.arithmetic =
      Arithmetic(attribute((prefix + "arithmetic").c_str(), i64(Arithmetic::kMixed)));
  if (basis.mixed()) {
    const auto quarter = [&](const char* number) -> u64 {
      return attribute((prefix + "wide_" + number).c_str(), UINT32_MAX);
    };
    basis.float_bits = attribute((prefix + "float_bits").c_str(), kFloatPrimeBits);
    basis.wide_low = quarter("0") | quarter("1") << 32;
    basis.wide_high = quarter("2") | quarter("3") << 32;
  }
  basis.limbs = reinterpret_cast<const Limb*>(table(basis.count * sizeof(Limb) / sizeof(u64)));
  if (twiddles)
    basis.twiddles = table(basis.twiddle_planes(basis.count) * twiddle_entries(basis.degree()));
  require(limbs <= basis.count, "an operand has more rows than the basis has primes");
  require(!basis.narrow() || basis.bits <= kNarrowPrimeBits, "32-bit words need primes below 2^30");
  require(basis.arithmetic != Arithmetic::kFloat || basis.bits <= kFloatPrimeBits,
          "floating-point arithmetic needs primes below 2^50");
  require(!basis.mixed() || basis.bits <= 60, "mixed arithmetic needs primes below 2^60");
  return basis;
}

}  // namespace jax_he
