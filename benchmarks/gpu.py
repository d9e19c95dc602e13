"""Prints jax-he's times on this GPU beside the peers' stated ones, and writes them as JSON.

Everything runs through `jax.jit` and the public API, and every timed result is checked.
"""

import argparse
import dataclasses
import json
import pathlib
from collections.abc import Callable, Iterator

import bootstrapping
import cards
import jax
import linear
import reals
import schemes
import transforms
from measure import Table

import jax_he as he

_USUAL = ["ntt", "ntt-latency", "bfv", "bfv-latency", "ckks", "ckks-latency"]


def main() -> None:
    sections: dict[str, Callable[[], Iterator[Table]]] = {
        "ntt": transforms.throughput,
        "ntt-latency": transforms.latency,
        "ntt-small": transforms.small_rings,
        "ntt-batches": transforms.batch_sizes,
        "bfv": lambda: schemes.throughput(bandwidth),
        "bfv-latency": schemes.latency,
        "bfv-batches": lambda: schemes.large_batches(bandwidth),
        "ckks": reals.throughput,
        "ckks-latency": reals.latency,
        "search": reals.search,
        "bootstrap": bootstrapping.tables,
        "compile": schemes.compilation,
        "linear": linear.tables,
        "cards": cards.tables,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sections", nargs="+", choices=[*sections, "all"], default=_USUAL)
    parser.add_argument("--json", type=pathlib.Path, default=pathlib.Path("build/benchmark.json"))
    options = parser.parse_args()
    if jax.default_backend() != "gpu" or he.active_backend() != "native":
        parser.error("this needs a GPU and the CUDA kernels; benchmarks/cpu.py measures the CPU")

    device, bandwidth = jax.devices()[0].device_kind, transforms.copy_bandwidth()
    print(f"{device}, jax {jax.__version__}; a copy reads and writes {bandwidth:.0f} GB/s\n")
    tables: dict[str, list[dict[str, object]]] = {}
    report = {"device": device, "jax": jax.__version__, "copy_gb_s": bandwidth, "sections": tables}
    options.json.parent.mkdir(parents=True, exist_ok=True)
    for name in sections if "all" in options.sections else options.sections:
        for table in sections[name]():
            print(table, flush=True)
            tables.setdefault(name, []).append(dataclasses.asdict(table))
            options.json.write_text(json.dumps(report, indent=1) + "\n")
    print(f"Written to {options.json}")


if __name__ == "__main__":
    main()
