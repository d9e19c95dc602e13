// The CPU's implementation of every operation.
#pragma once

#include "jax_he/operations.h"

namespace jax_he::cpu {

// Threads lent by the caller.
class Workers {
 public:
  using Task = void (*)(void* context, int worker);

  virtual int count() const = 0;
  // Runs `task` for workers 0 to `workers` - 1 and returns when all that started are done. Worker
  // 0 always runs; the others may be skipped once it has finished, so tasks share out their work
  // through a counter.
  virtual void run(int workers, Task task, void* context) const = 0;

 protected:
  ~Workers() = default;
};

#define JAX_HE_DECLARE(Operation, name) void run(const Operation& work, const Workers& workers);
JAX_HE_OPERATIONS(JAX_HE_DECLARE)
#undef JAX_HE_DECLARE

}  // namespace jax_he::cpu
