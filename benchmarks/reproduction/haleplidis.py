"""Haleplidis et al. (2021), Tables II and V, and the batch from which a device beats the CPU."""

import importlib
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import jax
from measure import Table

import jax_he as he
from reproduction.bench import Bench

DILITHIUM_PRIME = 8380417
BATCHES = (1, 2, 4, 8, 16, 32, 64)
# Against our CPU kernels, a device may need more than the paper's largest batch to win.
_LARGER_BATCHES = (256, 1024)

_THEIR_CPU, _THEIR_GPU = "paper, C (i7-7700)", "paper, OpenCL (GTX 1050 Ti)"
_OUR_CPU = "jax-he, CPU"
# Nanoseconds for each of the batches, by the degree: Tables I and II, then IV and V.
PUBLISHED = {
    "forward": {
        _THEIR_CPU: {
            64: (314, 631, 1245, 2514, 5064, 10036, 20138),
            128: (693, 1393, 2825, 5549, 11088, 22660, 47313),
            256: (1818, 3249, 6451, 12823, 26239, 54826, 108742),
            512: (3636, 7106, 13892, 28265, 64400, 132100, 263600),
            1024: (8576, 17600, 35000, 69900, 139400, 284000, 569000),
            2048: (18900, 37600, 82270, 173656, 371841, 733024, 1543784),
        },
        _THEIR_GPU: {
            64: (9171, 9127, 8354, 8387, 8465, 8543, 9274),
            128: (9049, 9274, 9300, 9391, 9547, 10143, 13075),
            256: (10331, 10483, 10575, 10696, 11381, 14032, 23753),
            512: (11133, 11358, 11570, 12128, 15776, 26816, 46016),
            1024: (14126, 17376, 18144, 21504, 31744, 63456, 111456),
            2048: (15043, 17408, 20362, 31506, 53654, 97278, 228783),
        },
    },
    "inverse": {
        _THEIR_CPU: {
            64: (338, 668, 1341, 2737, 5565, 11308, 21642),
            128: (795, 1617, 3325, 6571, 13202, 25911, 56983),
            256: (1731, 3736, 7335, 14974, 30119, 65064, 133653),
            512: (3809, 7922, 16000, 31700, 63300, 126000, 255900),
            1024: (8400, 17000, 33700, 67300, 129700, 272900, 542000),
            2048: (18000, 36100, 76345, 163600, 331268, 648613, 1399069),
        },
        _THEIR_GPU: {
            64: (8720, 8696, 7954, 8149, 8032, 8379, 8939),
            128: (8474, 8690, 8886, 8937, 9121, 9606, 12101),
            256: (9232, 9329, 9416, 9728, 10369, 13036, 21787),
            512: (9994, 10175, 13984, 13888, 15328, 24576, 40960),
            1024: (17216, 17888, 18240, 19552, 27648, 55968, 98624),
            2048: (17968, 20032, 18651, 28202, 47912, 86580, 180832),
        },
    },
}


def _opencl_device() -> Any:
    try:
        with he.backend("opencl"):
            return importlib.import_module("reproduction.opencl").ProfiledDevice()
    except he.BackendError as error:
        print(f"The OpenCL rows are left out. {error}\n")
        return None


def _our_rows(
    bench: Bench, opencl: Any, degree: int, batches: Sequence[int]
) -> dict[str, Sequence[Sequence[float]]]:
    """Each row's forward and inverse time for each batch."""
    ring = he.Ring(degree, [DILITHIUM_PRIME])
    cells = [(ring, batch) for batch in batches]
    with jax.default_device(jax.devices("cpu")[0]):
        rows: dict[str, Sequence[Sequence[float]]] = {_OUR_CPU: bench.transforms(cells)}
    if jax.default_backend() == "gpu":
        rows["jax-he, CUDA"] = bench.transforms(cells)
    if opencl:
        kernels, wholes = zip(*(opencl.transforms(bench, *cell) for cell in cells), strict=True)
        rows[f"jax-he, OpenCL ({opencl.name})"] = kernels
        rows[f"jax-he, OpenCL with copies ({opencl.name})"] = wholes
    return rows


def first_win(batches: Sequence[int], times: Sequence[Any], rival: Sequence[Any]) -> int | None:
    """The batch from which `times` stay below the rival's, if there is one."""
    measured = list(zip(batches, times, rival, strict=True))
    wins = list(itertools.takewhile(lambda row: row[1] < row[2], reversed(measured)))
    return wins[-1][0] if wins else None


def tables(bench: Bench) -> Iterator[Table]:
    opencl = _opencl_device()
    degrees = bench.sizes(PUBLISHED["forward"][_THEIR_GPU])
    batches = bench.sizes(BATCHES + _LARGER_BATCHES)
    wins = Table("Haleplidis: the batch from which a device beats the CPU beside it, by N", degrees)
    for degree in degrees:
        ours = _our_rows(bench, opencl, degree, batches)
        for i, (direction, published) in enumerate(PUBLISHED.items()):
            title = f"Haleplidis, Table {('II', 'V')[i]}: {direction} NTT, N = {degree}"
            table = Table(f"{title}, by batch, us", batches)
            for name, by_degree in published.items():
                theirs = {b: ns / 1e3 for b, ns in zip(BATCHES, by_degree[degree], strict=True)}
                table.add(name, *map(theirs.get, batches))
            for name, times in ours.items():
                table.add(name, *(pair[i] for pair in times))
            yield table
            their_win = first_win(
                BATCHES, *(published[x][degree] for x in (_THEIR_GPU, _THEIR_CPU))
            )
            wins.add(f"{direction}, {_THEIR_GPU}", their_win)
            for name in [*ours][1:]:
                our_win = first_win(batches, table.rows[name], table.rows[_OUR_CPU])
                wins.add(f"{direction}, {name}", our_win)
    yield wins
