// Turns a custom call into an operation's description, or records why it cannot. parse/ has a file
// for each layer. A call lists its operands, then its tables, then its bases. Scratch is its last
// result.
#pragma once

#include "call.h"

namespace jax_he {

#define JAX_HE_DECLARE(Operation, name) void parse(Call& call, Operation& work);
JAX_HE_OPERATIONS(JAX_HE_DECLARE)
#undef JAX_HE_DECLARE

}  // namespace jax_he
