"""The benchmark of the papers' tables runs, and its checks notice wrong results."""

import importlib
import json
import shutil
import subprocess
import sys

import pytest
from support import ROOT

import jax_he as he


@pytest.fixture
def benchmark_module(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    return importlib.import_module


@pytest.mark.slow
def test_a_quick_run_fills_every_table(benchmark_module, tmp_path, monkeypatch):
    papers, path = benchmark_module("papers"), tmp_path / "papers.json"
    monkeypatch.setattr(sys, "argv", ["papers.py", "--quick", "--json", str(path)])
    papers.main()
    report = json.loads(path.read_text())
    assert report["quick"]
    assert [*report["papers"]] == [*papers.PAPERS]
    for table in (table for tables in report["papers"].values() for table in tables):
        assert {len(row) for row in table["rows"].values()} == {len(table["columns"])}
        if "the batch from which" not in table["title"]:
            ours = [row for name, row in table["rows"].items() if "paper" not in name]
            assert ours
            assert all(row[0] > 0 for row in ours)


def test_a_failure_keeps_the_other_papers_tables(benchmark_module, tmp_path, monkeypatch):
    papers, path = benchmark_module("papers"), tmp_path / "papers.json"
    measure = benchmark_module("measure")
    table = measure.Table("title", [1], {"row": [2.0]})
    fakes = {"wrong": lambda _: measure.require(False, "a sum"), "right": lambda _: [table]}
    monkeypatch.setattr(papers, "PAPERS", fakes)
    monkeypatch.setattr(sys, "argv", ["papers.py", "--json", str(path)])
    with pytest.raises(SystemExit, match=r"Failed: wrong\."):
        papers.main()
    assert [*json.loads(path.read_text())["papers"]] == ["right"]


@pytest.mark.parametrize(("broken", "message"), [("ntt", "the transform"), ("intt", "the inverse")])
def test_a_wrong_transform_is_not_reported(benchmark_module, monkeypatch, broken, message):
    right = getattr(he, broken)
    monkeypatch.setattr(he, broken, lambda x: -right(x) + 1)
    bench = benchmark_module("reproduction.bench").Bench(quick=True)
    with pytest.raises(SystemExit, match=f"Wrong result: {message}"):
        bench.transforms([(he.Ring(4, [17]), 1)])


def test_the_break_even_batch(benchmark_module):
    haleplidis = benchmark_module("reproduction.haleplidis")
    cpu, gpu = haleplidis.PUBLISHED["forward"].values()
    wins = [haleplidis.first_win(haleplidis.BATCHES, gpu[n], cpu[n]) for n in cpu]
    assert wins == [32, 16, 8, 4, 2, 1]  # Where the speed-ups of their Table III pass 1.
    assert haleplidis.first_win([1, 2, 4], [1, 3, 3], [2, 2, 4]) == 4
    assert haleplidis.first_win([1, 2], [1, 3], [2, 2]) is None


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")
def test_the_reductions_compile_for_a_gpu_without_spills(benchmark_module, tmp_path):
    shivdikar = benchmark_module("reproduction.shivdikar")
    command = ["nvcc", "-cubin", "-arch=sm_90", "-Xptxas=-v", *shivdikar.FLAGS, shivdikar.SOURCE]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert done.stderr.count(" 0 bytes spill stores") == done.stderr.count("spill stores") > 0
