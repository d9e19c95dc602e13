"""Calls a kernel of your own, x * x + y * y on polynomials, under `jit` and `vmap`.

Build it first:
    pip install scikit-build-core pybind11
    pip install --no-build-isolation examples/fused_kernel/
"""

import _fused_kernel as kernel
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

import jax_he as he

for platform, handler in kernel.handlers.items():
    jax.ffi.register_ffi_target("sum_of_squares", handler, platform)


@jax.custom_batching.custom_vmap
def _call(limbs: jax.Array, x: jax.Array, y: jax.Array) -> jax.Array:
    result = jax.ShapeDtypeStruct(x.shape, np.uint32)
    scratch = jax.ShapeDtypeStruct((len(limbs), kernel.scratch_words, 2), np.uint32)
    return jax.ffi.ffi_call("sum_of_squares", [result, scratch])(limbs, x, y)[0]


@_call.def_vmap
def _add_batch_axis(
    size: int, mapped: list[bool], limbs: jax.Array, *operands: jax.Array
) -> tuple[jax.Array, bool]:
    """One call for the whole batch, with one copy of the tables."""
    pairs = zip(operands, mapped[1:], strict=True)
    return _call(limbs, *(x if m else lax.broadcast(x, [size]) for x, m in pairs)), True


@jax.jit
def sum_of_squares(x: he.Poly, y: he.Poly) -> he.Poly:
    ring = x.ring
    if ring.degree != kernel.degree or max(ring.moduli) >> kernel.max_bits:
        raise ValueError(
            f"{ring} must have N = {kernel.degree} and primes below 2^{kernel.max_bits}."
        )
    if y.ring != ring or x.ntt_form or y.ntt_form:
        raise ValueError(f"{x} and {y} must be of one ring, and in coefficient form.")
    limbs = np.stack([np.frombuffer(kernel.make_limb(q), np.uint32) for q in ring.moduli])
    with jax.enable_x64(True):
        residues = jnp.broadcast_arrays(x.residues, y.residues)
        words = [lax.bitcast_convert_type(r.astype(np.uint64), np.uint32) for r in residues]
        return he.Poly(ring, lax.bitcast_convert_type(_call(limbs, *words), np.uint64))


def main() -> None:
    ring = he.Ring(kernel.degree, he.primes(kernel.degree, [60, 40]))
    bounds = np.array(ring.moduli)[:, None]
    polys = he.Poly(ring, np.random.default_rng(0).integers(0, bounds, (9, 2, ring.degree)))
    xs, y = polys[:8], polys[8]

    fused = jax.jit(jax.vmap(sum_of_squares, in_axes=(0, None)))(xs, y)
    if not np.array_equal(fused.residues, (xs * xs + y * y).residues):
        raise SystemExit("The kernel's results differ from jax-he's.")
    print(f"Built for {' and '.join(kernel.handlers)}, run on {jax.devices()[0].device_kind}.")
    print(f"All {len(fused)} results equal jax-he's x * x + y * y.")


if __name__ == "__main__":
    main()
