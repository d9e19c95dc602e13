"""Random JAX functions of one array, for testing `he.compile`."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from hypothesis import strategies as st
from jax import lax

# A layer maps a matrix to a matrix, and draws any weights by `w(*shape)`.
_Layer = Callable[[Any, Callable[..., np.ndarray]], Any]


def _convolution(x: Any, w: Any, **options: Any) -> Any:
    result = lax.conv_general_dilated(x[None, None], w(2, 1, 3, 2).astype(x.dtype), **options)
    return result.reshape(-1, result.shape[-1])


def _scan(x: Any, w: Any) -> Any:
    matrix = w(x.shape[1], x.shape[1])
    return lax.scan(lambda total, row: (total @ matrix + row, total), x[0], x, reverse=True)[1]


_LINEAR: dict[str, _Layer] = {
    "bias": lambda x, w: x + w(x.shape[1]),
    "factors": lambda x, w: 2 * x * w(len(x), 1) - 1,
    "matmul": lambda x, w: x @ w(x.shape[1], 3),
    "einsum": lambda x, w: jnp.einsum("kij,jl->kl", w(3, 2, len(x)), x),
    "transpose": lambda x, w: x.T,
    "reshape": lambda x, w: x.reshape(x.shape[::-1]),
    "slice": lambda x, w: x[::-1, ::2],
    "index": lambda x, w: x[np.array([0, -1, 0])],
    "set": lambda x, w: x.at[0].set(w(x.shape[1])).at[-1, 0].add(x[0, 0]),
    "concatenate": lambda x, w: jnp.concatenate([x[:2], w(1, x.shape[1]), -x[-1:]]),
    "pad": lambda x, w: jnp.pad(x, [(1, 0), (0, 1)], constant_values=0.5),
    "where": lambda x, w: jnp.where(w(*x.shape) > 0, x, x[::-1]),
    "centre": lambda x, w: x - x.mean(1, keepdims=True) / 2,
    "cumsum": lambda x, w: x.cumsum(1) / 2,
    "strided": lambda x, w: _convolution(x, w, window_strides=(2, 1), padding="SAME"),
    "dilated": lambda x, w: _convolution(
        x, w, window_strides=(2, 2), padding=[(2, 1), (0, 2)], lhs_dilation=(2, 1),
        rhs_dilation=(1, 2),
    ),
    "pool": lambda x, w: lax.reduce_window(x, 0.0, lax.add, (2, 2), (2, 2), "SAME") / 4,
    "scan": _scan,
    "loop": lambda x, w: lax.fori_loop(0, 3, lambda i, y: y / 2 + i * jnp.roll(y, 1) / 4, x),
    "vmap": lambda x, w: jax.vmap(jax.jit(jnp.subtract), (0, None))(x, x[0] / 2),
}  # fmt: skip
_NONLINEAR: dict[str, _Layer] = {
    "square": lambda x, w: (x - 0.5) ** 2,
    "cube": lambda x, w: x**3 / 2 - x,
    "product": lambda x, w: x * (x[::-1] + w(*x.shape)),
    "gram": lambda x, w: x @ x.T / x.shape[1],
    "tanh": lambda x, w: jnp.tanh(x),
    "gelu": lambda x, w: jax.nn.gelu(x),
    "residual": lambda x, w: x + jax.checkpoint(jax.nn.silu)(x @ w(x.shape[1], x.shape[1])),
    "softplus": lambda x, w: jax.nn.softplus(x),
    "gate": lambda x, w: x * jax.nn.sigmoid(x[:, ::-1]),
    "quotient": lambda x, w: x / (2 + jnp.sin(x[:1])),
    "softmax": lambda x, w: jax.nn.softmax(x) + 0.5,
    "outer": lambda x, w: x * x[0] + x * x[:, :1],
    "gradient": lambda x, w: jax.grad(lambda y: jnp.cos(y @ w(x.shape[1], 2)).sum())(x) + x,
}
_KINKED: dict[str, _Layer] = {
    "relu": lambda x, w: jax.nn.relu(x) + 0.5,
    "abs": lambda x, w: abs(x),
    "max_pool": lambda x, w: lax.reduce_window(x, -np.inf, lax.max, (2, 1), (2, 1), "SAME"),
    "maximum": lambda x, w: jnp.maximum(x, x[::-1] / 2),
}
_LAYERS = _LINEAR | _NONLINEAR | _KINKED


@dataclasses.dataclass(frozen=True)
class Function:
    """Named layers, one after another, with weights that depend only on the seed."""

    shape: tuple[int, int]
    layers: tuple[str, ...]
    seed: int

    def __call__(self, x: Any) -> Any:
        generator, x = np.random.default_rng(self.seed), jnp.asarray(x)

        def weights(*shape: int) -> np.ndarray:
            return generator.uniform(-0.75, 0.75, shape).astype(np.float32)

        for name in self.layers:
            x = _LAYERS[name](x, weights)
        return x


@st.composite
def functions(draw: st.DrawFn, max_layers: int = 5, max_nonlinear: int = 2) -> Function:
    """Ordinary JAX functions of floats shaped `function.shape`, for inputs of about ±1.

    They mix matrix products, convolutions, indexing, loops, products of private values and
    activations. At most `max_nonlinear` layers are not linear, and at most one of them has a kink.
    """
    curved = draw(
        st.lists(st.sampled_from(list(_NONLINEAR)), max_size=min(max_nonlinear, max_layers))
    )
    if curved and draw(st.integers(0, 3)) == 3:
        curved[-1] = draw(st.sampled_from(list(_KINKED)))
    straight = draw(st.lists(st.sampled_from(list(_LINEAR)), max_size=max_layers - len(curved)))
    shape = draw(st.integers(2, 5)), draw(st.integers(2, 5))
    return Function(
        shape, tuple(draw(st.permutations(curved + straight))), draw(st.integers(0, 99))
    )
