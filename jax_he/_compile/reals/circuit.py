"""The server's half of a float program."""

import dataclasses
import os
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from tqdm.auto import tqdm

from jax_he import ckks
from jax_he._compile.reals import matrices, simulation, steps
from jax_he._compile.reals.codec import RealCodec, reply_parameters, require_guards, require_shape
from jax_he._compile.reals.evaluation import Evaluation
from jax_he._compile.reals.layouts import GIB, Layout
from jax_he._compile.reals.steps import Linear
from jax_he._compile.seam import Circuit
from jax_he._errors import MismatchError, ParameterError
from jax_he._ops import tags
from jax_he._rlwe import encryption, tag
from jax_he._rlwe.slots import rotation_element
from jax_he._runtime.tracing import eval_context
from jax_he.ckks._arithmetic import unbounded

Ciphertext = ckks.Ciphertext

# Groups of examples run together for as long as they take less than this share of the device.
_WORKING_SHARE = 0.4
_SIMULATED_NUMBERS = 1 << 23


def codec_of(
    layout: Layout, units: np.ndarray, sizes: list[int], result_units: np.ndarray
) -> RealCodec:
    return RealCodec(
        params=layout.params,
        lanes=layout.lanes,
        groups=layout.groups,
        rotations=layout.rotations,
        relinearizes=layout.relinearizes,
        conjugates=layout.conjugates,
        inputs=layout.placements[: len(units)],
        units=units,
        result=layout.placements[-1],
        result_sizes=sizes,
        result_units=result_units,
        is_guarded=bool(steps.watchers(layout.steps)),
    )


def device_bytes() -> int:
    """All that JAX may use of its default device."""
    with eval_context():
        (device,) = jnp.zeros(0).devices()
    stats = device.memory_stats()
    return (
        stats["bytes_limit"] if stats else os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    )


@dataclasses.dataclass(eq=False)
class RealCircuit(Circuit):
    layout: Layout
    codec: RealCodec
    summary: str
    rounding: float  # how far compressing the reply may move a register

    def describe(self) -> str:
        return self.summary

    def prepare(self) -> Any:
        layout, room = self.layout, device_bytes()
        if layout.bytes > room:
            raise ParameterError(
                f"This program needs {layout.bytes / GIB:.3g} GiB, of which "
                f"{layout.key_bytes / GIB:.3g} are keys and {layout.stored_bytes / GIB:.3g} "
                f"weights, but JAX has {room / GIB:.3g} GiB on this device. Use a larger device, a "
                "smaller batch or smaller layers. On a GPU, XLA_PYTHON_CLIENT_MEM_FRACTION=0.95 "
                "gives JAX more than its usual 75%."
            )
        linear = [i for i, step in enumerate(layout.steps) if isinstance(step, Linear)]
        shown = tqdm(linear, "Encoding the weights", leave=False, delay=3, mininterval=1)
        return {i: matrices.prepared(layout, i) for i in shown}

    def simulate(self, inputs: list[np.ndarray]) -> list[np.ndarray]:
        program, normalised = self.layout.steps, self.codec.normalised(inputs)
        chunk, results = max(_SIMULATED_NUMBERS // sum(steps.sizes(program)), 1), []
        for start in range(0, len(inputs[0]), chunk):
            own, guard = simulation.run(program, [x[start : start + chunk].T for x in normalised])
            require_guards(guard, start)
            results.append(own.T)
        return self.codec.split(np.concatenate(results))

    def _checked_keys(self, keys: Any) -> tuple[ckks.PublicKey, ckks.EvaluationKeys]:
        params = self.layout.params
        kind = ckks.BootstrappingKeys if params.bootstrap_moduli else ckks.EvaluationKeys
        wanted = [(ckks.PublicKey, (), reply_parameters(params)), (kind, (), params)]
        parts = keys if isinstance(keys, tuple) else ()
        given = [(type(x), getattr(x, "shape", None), getattr(x, "params", None)) for x in parts]
        elements = {rotation_element(step, params.degree) for step in self.layout.rotations}
        if given != wanted or not elements.issubset(keys[1].elements):
            raise MismatchError("These keys are not for this program. Pass a client's `keys`.")
        return keys

    def evaluate(self, operands: Any, query: Any, keys: Any) -> Any:
        layout, groups = self.layout, self.layout.groups
        require_shape(query, layout.params, self.codec.query_shape, len(layout.params.moduli))
        pk, evaluation = self._checked_keys(keys)
        room = min(_WORKING_SHARE * (whole := device_bytes()), whole - layout.bytes)
        most = max(int(room // layout.working_bytes), 1)
        together = next(n for n in range(min(most, groups), 0, -1) if groups % n == 0)

        def answer(part: Ciphertext) -> ckks.CompressedCiphertext:
            reply = Evaluation(layout, operands, evaluation, together).reply(part)
            reply = _rerandomised(_tagged(reply, part, evaluation), pk)
            return ckks.compress(reply, tolerance=self.rounding)

        if together == groups:
            return answer(query)
        # Neighbouring groups run in turn, so a query that is sharded by groups stays so.
        parts = query.reshape(together, groups // together, -1).transpose(1, 0, 2)
        return jax.lax.map(answer, parts).transpose(1, 0, 2).reshape(groups, -1)


def _tagged(reply: Ciphertext, query: Ciphertext, keys: ckks.EvaluationKeys) -> Ciphertext:
    """With the keys and faults of all that went into it, but with no estimate of its noise.

    The compiler has a better one. So no step's own tag is read, and XLA drops their kernels.
    """
    own = tag.switched(tags.total(query._tag, (1,))[:, None], keys._fingerprint, 0)
    return reply._replace(_tag=tag.add(own, tag.no_history(reply.shape[1:])))


def _rerandomised(x: Ciphertext, pk: ckks.PublicKey) -> Ciphertext:
    """Plus a fresh encryption of zero, whose tag also shows whether the keys match the query."""
    zeros = encryption.encrypt_zeros(Ciphertext, pk, x.shape)
    zeros = zeros._replace(_tag=unbounded(zeros._tag))
    return x + zeros._without_last_prime()._replace(params=x.params, scale=x.scale)
