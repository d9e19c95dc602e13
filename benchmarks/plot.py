"""Draws the performance page's figure from the JSON that gpu.py writes."""

import argparse
import json
import pathlib
from typing import Any

import matplotlib.pyplot as plt


def _speedups(axes: Any, title: str, columns: list[int], lines: dict[str, Any]) -> None:
    for name, (peer, ours) in lines.items():
        axes.plot(columns, [p / o for p, o in zip(peer, ours, strict=True)], "o-", label=name)
    axes.axhline(1, color="grey", linewidth=0.8)
    axes.set_xscale("log", base=2)
    axes.set_xticks(columns, map(str, columns))
    axes.set(title=title, xlabel="N", ylabel="times as fast as the best peer")
    axes.set_ylim(0, 1.3 * axes.get_ylim()[1])  # room for the legend


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("json", type=pathlib.Path)
    parser.add_argument("picture", type=pathlib.Path)
    options = parser.parse_args()
    report = json.loads(options.json.read_text())
    sections = report["sections"]
    sweeps = sections.get("ntt-batches", [])
    count = 2 + len(sweeps)
    figure, panels = plt.subplots(1, count, figsize=(4.6 * count, 3.8), layout="constrained")
    bfv, ntt = panels[:2]

    table = sections["bfv"][0]
    rows = table["rows"]
    lines = {
        name: (rows[f"  peer {name}"], rows[name]) for name in rows if f"  peer {name}" in rows
    }
    _speedups(bfv, "BFV, batch of 128", table["columns"], lines)

    lines = {t["title"][:6]: (t["rows"]["peer"], t["rows"]["forward"]) for t in sections["ntt"]}
    _speedups(ntt, "Forward NTT", sections["ntt"][0]["columns"], lines)

    for axes, table in zip(panels[2:], sweeps, strict=True):
        for name, times in table["rows"].items():
            axes.loglog(table["columns"], times, "o-", markersize=3, label=name)
        axes.set(title="60-bit NTT by batch size", xlabel="polynomials", ylabel="µs a call")

    for axes in panels:
        axes.legend(frameon=False, loc="upper left", ncols=2, fontsize="small")
    figure.suptitle(report["device"])
    figure.savefig(options.picture, dpi=90)


if __name__ == "__main__":
    main()
