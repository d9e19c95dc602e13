"""Private retrieval, the SEAL client and the fused kernel, at small sizes."""

import ctypes
import importlib.util
import os
import re
import shutil
import subprocess
import sys

import jax
import numpy as np
import pytest
from support import ROOT, need, run_python

import jax_he as he

EXAMPLES = ROOT / "examples"


def load(path):
    spec = importlib.util.spec_from_file_location(path.stem, path)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module


def call(example, *arguments):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "argv", [example.__name__, *map(str, arguments)])
        example.main()


@pytest.fixture(scope="module")
def pir():
    return load(EXAMPLES / "pir.py")


@pytest.mark.slow
def test_pir_fetches_records_at_the_edges_of_blocks(pir, tmp_path, capfd):
    # Nine blocks of two plaintexts each, so the grid's last row is short.
    records = [f"{i} née " + "é€x"[i % 3] * (200 if i else 20_000) for i in range(1200)]
    path = tmp_path / "records.txt"
    path.write_text("\r\n\r\n".join(records), "utf-16", newline="")
    layout, _ = pir.pack(pir.read_records(path, "utf-16"))
    assert (len(layout.firsts), *layout[1:]) == (9, 1200, 2, 5, 2)
    for index in (0, layout.firsts[4] - 1, layout.firsts[5], 1199):
        call(pir, path, "--record", index + 1, "--encoding", "utf-16")
        output = capfd.readouterr().out
        assert output.splitlines()[-1] == records[index]
    sizes = dict(re.findall(r"^(Query|Keys|Reply) +([\d,]+) bytes", output, re.MULTILINE))
    # The query is one polynomial, of three primes.
    assert len(sizes) == 3 and int(sizes["Query"].replace(",", "")) < 3 * 8 * 8192 + 1024


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (b"one\ncaf\xe9\n", [], "Line 2 .* is not utf-8.*--encoding"),
        (b"a\0b\0", [], "zero bytes"),
        (b"\n \n", [], "no records"),
        (b"one\ntwo", ["--record", 3], "no record 3. Choose from 1 to 2"),
        (b"one", ["--encoding", "none"], "unknown encoding"),
    ],
)
def test_pir_names_what_is_wrong(pir, tmp_path, content, options, message):
    (tmp_path / "records").write_bytes(content)
    with pytest.raises(SystemExit, match=message):
        call(pir, tmp_path / "records", *options)


@pytest.mark.slow
def test_a_seal_client_gets_its_inner_product():
    need("tenseal")
    output = run_python(EXAMPLES / "seal_client.py", "-x", 300_000, -2, "-y", -400_000, 7)
    assert "Result  -120000000014," in output


def test_the_seal_server_refuses_a_damaged_request(tmp_path):
    (tmp_path / "parameters").write_bytes(b"\0" * 100)
    with pytest.raises(SystemExit, match="SEAL"):
        call(load(EXAMPLES / "seal_server.py"), tmp_path)


@pytest.fixture(scope="module")
def fused(tmp_path_factory):
    """Built as its docstring says, which compiles the CUDA target too if there is an nvcc."""
    folder = tmp_path_factory.mktemp("fused_kernel")
    install = ["install", "--no-build-isolation", "--no-index", "--target", folder]
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    run_python("-m", "pip", *install, EXAMPLES / "fused_kernel", PATH=path, CXXFLAGS="-O0")
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder)
        return load(EXAMPLES / "fused_kernel/sum_of_squares.py")


@pytest.fixture(scope="module")
def operands():
    """The second element of the batch has the largest residues."""
    ring = he.Ring(4096, he.primes(4096, [60, 20]))
    bounds = np.array(ring.moduli)[:, None]
    residues = np.random.default_rng(0).integers(0, bounds, (2, 3, 2, 4096))
    residues[:, 1] = bounds - 1
    return [he.Poly(ring, values) for values in residues]


@pytest.mark.slow
def test_the_fused_kernel_under_jit_and_vmap(fused, operands, x64):
    x, y = operands
    assert ("CUDA" in fused.kernel.handlers) >= bool(shutil.which("nvcc"))
    grid = jax.jit(jax.vmap(jax.vmap(fused.sum_of_squares, (None, 0)), (0, None)))
    assert grid.lower(x, y).as_text().count("custom_call @sum_of_squares") == 1
    assert np.array_equal(grid(x, y).residues, ((x * x)[:, None] + y * y).residues)


@pytest.mark.slow
def test_the_fused_kernel_s_script(fused, capsys):
    fused.main()
    assert "All 8 results equal" in capsys.readouterr().out
    small = he.Poly.from_integers(he.Ring(2, [5]), [1])
    with pytest.raises(ValueError, match="must have N = 4096"):
        fused.sum_of_squares(small, small)


@pytest.mark.skipif(sys.platform != "linux", reason="needs ucontext and a GNU linker")
@pytest.mark.slow
def test_the_fused_kernel_s_cuda_code_on_the_emulator(fused, operands, tmp_path):
    emulator, library = ROOT / "tests/emulator", tmp_path / "emulated.so"
    # The linker drops the emulator's calls of the library's own kernels.
    flags = "-std=c++17 -shared -fPIC -fvisibility=hidden -ffunction-sections -Wl,--gc-sections"
    flags += " -O1 -fno-strict-aliasing -Wno-narrowing"
    includes = [f"-I{folder}" for folder in (emulator, he.include_dir(), ROOT)]
    sources = [emulator / "fused_kernel.cc", emulator / "emulator.cc"]
    subprocess.run(["c++", *flags.split(), *includes, *sources, "-o", library], check=True)

    x, y = operands
    limbs = np.frombuffer(b"".join(map(fused.kernel.make_limb, x.ring.moduli)), np.uint64)
    out, scratch = np.zeros_like(x.residues), np.zeros((2, fused.kernel.scratch_words), np.uint64)
    arrays = [np.array(a) for a in (limbs, x.residues, y.residues)] + [out, scratch]
    ctypes.CDLL(library).emulate(*(a.ctypes for a in arrays), 2, len(x))
    assert np.array_equal(out, (x * x + y * y).residues)
