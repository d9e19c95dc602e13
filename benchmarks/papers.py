"""Reruns the tables of the papers that jax-he draws on, at their parameters, on JAX's device.

Prints each published figure beside ours, and writes them as JSON. Every timed result is checked.
docs/papers.md says how the two sides differ.
"""

import argparse
import dataclasses
import json
import os
import pathlib
import platform
import re
import time
import traceback

import jax
from reproduction import al_badawi, haleplidis, ozerk, shivdikar
from reproduction.bench import Bench

import jax_he as he

PAPERS = {
    "ozerk": ozerk.tables,
    "al-badawi": al_badawi.tables,
    "shivdikar": shivdikar.tables,
    "haleplidis": haleplidis.tables,
}


def _processor() -> str:
    info = pathlib.Path("/proc/cpuinfo")
    named = info.exists() and re.search(r"model name\s*: (.*)", info.read_text())
    return named[1] if named else platform.machine()


def _cores() -> int | None:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--papers", nargs="+", choices=PAPERS, default=[*PAPERS])
    parser.add_argument(
        "--quick", action="store_true", help="check each table's smallest size; times are rough"
    )
    parser.add_argument(
        "--brief",
        action="store_true",
        help="every size in 3 short rounds, without the rows for Salsa20 and Gaussian errors",
    )
    parser.add_argument(
        "--processor-time",
        action="store_true",
        help="count processor time, to which other programs add little; for one core and no GPU",
    )
    parser.add_argument("--json", type=pathlib.Path, default=pathlib.Path("build/papers.json"))
    options = parser.parse_args()
    if he.active_backend() != "native":
        parser.error("this needs the native kernels; build them with `make install`")
    if options.processor_time and (jax.default_backend() != "cpu" or _cores() != 1):
        parser.error("--processor-time needs one CPU core: use JAX_PLATFORMS=cpu taskset -c 0")

    clock = time.process_time if options.processor_time else time.perf_counter
    bench = Bench(options.quick, options.brief, clock)
    if "shivdikar" in options.papers:
        shivdikar.start_build()
    setting = {
        "device": jax.devices()[0].device_kind,
        "processor": _processor(),
        "cores": _cores(),
        "jax": jax.__version__,
        "clock": "processor" if options.processor_time else "wall",
        "quick": options.quick,
        "rounds": bench.rounds,
    }
    print(", ".join(f"{name}: {value}" for name, value in setting.items()), end="\n\n")
    tables: dict[str, list[dict[str, object]]] = {}
    options.json.parent.mkdir(parents=True, exist_ok=True)
    failed = []
    for name in dict.fromkeys(options.papers):
        start = time.perf_counter()
        try:
            for table in PAPERS[name](bench):
                print(table, flush=True)
                tables.setdefault(name, []).append(dataclasses.asdict(table))
                options.json.write_text(json.dumps(setting | {"papers": tables}, indent=1) + "\n")
        except (Exception, SystemExit):  # The other papers' tables are still worth having.
            traceback.print_exc()
            failed.append(name)
        print(f"{name} took {time.perf_counter() - start:.0f} s\n", flush=True)
    if failed:
        raise SystemExit(f"Failed: {', '.join(failed)}. Finished tables are in {options.json}.")
    print(f"Written to {options.json}")


if __name__ == "__main__":
    main()
