"""Keeps an operation's batch axes split over devices, under each of JAX's kinds of mesh axis."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax import lax
from jax.experimental.custom_partitioning import custom_partitioning

from jax_he._runtime.signature import Labels

# Called as `body(operands, tables)`. Tables are constants that every device needs whole.
Body = Callable[[list[Any], Any], list[jax.Array]]


def _varying(array: Any) -> frozenset[Any]:
    return jax.typeof(array).manual_axis_type.varying


def vary_over(axes: Sequence[Any], array: Any) -> Any:
    """Tells `shard_map` that an array may differ along these mesh axes. Costs nothing."""
    missing = tuple(axis for axis in axes if axis not in _varying(array))
    return lax.pcast(array, missing, to="varying") if missing else array


def _varying_axes(arrays: Sequence[Any]) -> list[Any]:
    manual = jax.sharding.get_abstract_mesh().manual_axes
    return [axis for axis in manual if any(axis in _varying(x) for x in arrays)]


def vary_alike(arrays: Sequence[Any]) -> list[Any]:
    """Marks each array as differing along every mesh axis that any of them differs along."""
    axes = _varying_axes(arrays)
    return [vary_over(axes, x) for x in arrays]


def _shardings(mesh: Any, labels: Sequence[Labels], given: Sequence[Any]) -> list[Any]:
    """A sharding for each list of labels. Where the `given` ones conflict, the earlier wins."""
    chosen: dict[int | None, tuple[Any, ...]] = {}
    for own, sharding in zip(labels, given, strict=False):
        for label, entry in zip(own, tuple(sharding.spec), strict=False):
            axes = entry if isinstance(entry, tuple) else (entry,)
            taken = {None, *itertools.chain(*chosen.values())}
            if label is not None and axes and taken.isdisjoint(axes):
                chosen.setdefault(label, axes)
    return [jax.NamedSharding(mesh, jax.P(*map(chosen.get, own))) for own in labels]


def typed(body: Body, labels: list[Labels], operands: list[Any], tables: Any) -> list[jax.Array]:
    """Gives the results the types that explicit and manual mesh axes call for."""
    operands, given = vary_alike(operands), [jax.typeof(x).sharding for x in operands]
    if mesh := next((s.mesh for s in given if s.mesh.explicit_axes), None):
        results = _shardings(mesh, labels, given)[len(operands) :]
        body = jax.sharding.auto_axes(body, axes=mesh.explicit_axes, out_sharding=results)
    axes = _varying_axes(operands)
    return [vary_over(axes, x) for x in body(operands, tables)]


def like_first_axis(function: Callable[..., Any], example: Any) -> Callable[..., Any]:
    """Leaves explicit mesh axes to XLA inside, and shards results as the example's first axis."""
    given = jax.typeof(example).sharding
    if not given.mesh.explicit_axes:
        return function
    results = jax.NamedSharding(given.mesh, jax.P(*given.spec[:1]))
    return jax.sharding.auto_axes(function, axes=given.mesh.explicit_axes, out_sharding=results)


def _rule(labels: list[Labels], inputs: int) -> dict[str, Any]:
    """The labels in Shardy's notation, where every axis needs a name."""
    names = [
        [f"whole{i}_{j}" if label is None else f"split{label}" for j, label in enumerate(own)]
        for i, own in enumerate(labels)
    ]
    terms = [" ".join(own) for own in names]
    return {
        "sharding_rule": f"{', '.join(terms[:inputs])} -> {', '.join(terms[inputs:])}",
        "need_replication_factors": tuple(n for n in itertools.chain(*names) if "whole" in n),
    }


def partitioned(
    body: Body, labels: list[Labels], operands: list[Any], tables: list[Any]
) -> list[jax.Array]:
    """Lets XLA run a custom call on each device's part, rather than gather the operands.

    For one device, this lowers to just `body`.
    """
    if jax.sharding.get_abstract_mesh().manual_axes:
        return body(operands, tables)
    count, inputs = len(operands), len(operands) + len(tables)
    whole: list[Labels] = [[None] * x.ndim for x in tables]
    labels = labels[:count] + whole + labels[count:]

    def flat(*arrays: Any) -> list[jax.Array]:
        return body(list(arrays[:count]), arrays[count:])

    def on_one_part(*arrays: Any) -> list[jax.Array]:
        """XLA traces this as it compiles, under the caller's mesh, which would shard it again."""
        with jax.sharding.use_abstract_mesh(jax.sharding.AbstractMesh((), ())):
            return flat(*arrays)

    def partition(mesh: Any, arguments: Any, results: Any) -> tuple[Any, ...]:
        given = [x.sharding for x in (*results, *arguments)]
        if mesh.empty:  # The shardings have no named axes to follow.
            mesh, given = jax.sharding.Mesh(np.array(list(given[0].device_set)), "all"), []
        shardings = _shardings(mesh, labels[inputs:] + labels[:inputs], given)
        return mesh, on_one_part, shardings[: len(results)], tuple(shardings[len(results) :])

    def without_shardy(mesh: Any, arguments: Any, _results: Any) -> Any:
        return _shardings(mesh, labels, [x.sharding for x in arguments])[inputs:]

    call = custom_partitioning(flat)
    call.def_partition(partition, without_shardy, **_rule(labels, inputs))
    return call(*operands, *tables)
