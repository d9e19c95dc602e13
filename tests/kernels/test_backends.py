"""Choosing a back end, and what happens when the native one is missing."""

import concurrent.futures
import functools
import json
import re
import sys
import types
import warnings

import jax
import pytest
from support import run_python

import jax_he as he
from jax_he.__main__ import main
from jax_he._runtime import backend, basis

POLY = he.Poly.from_integers


def is_native(function):
    return "@jax_he_v2_transform" in function.lower(POLY(he.Ring(2, [5]), [1, 2])).as_text()


def test_importing_starts_no_back_end_and_changes_no_setting():
    script = """
import sys, jax
before = dict(jax.config.values)
import jax_he
from jax_he import bfv
bfv.Parameters.preset(4096, 65537)
assert jax.config.values == before
optional = {"_jax_he_native", "hypothesis", "jax_he.dgt", "jax_he.transforms", "pyopencl"}
optional |= {"scipy.linalg", "scipy.optimize", "scipy.sparse", "scipy.special"}  # slow to import
print(sorted(optional & set(sys.modules)))
"""
    assert run_python("-c", script, JAX_PLATFORMS="none_that_exists").strip() == "[]"


@pytest.mark.quick
def test_the_switch_retraces_and_belongs_to_its_thread():
    transform = jax.jit(he.ntt)
    assert is_native(transform)
    with he.backend("reference"), concurrent.futures.ThreadPoolExecutor() as pool:
        assert not is_native(transform)
        assert pool.submit(he.active_backend).result() == "native"
        with he.backend("native"):
            assert is_native(transform)
    assert he.active_backend() == "native"


@pytest.fixture
def install(monkeypatch, tmp_path):
    """Pretends that the extension is another one, or given no targets, that it is missing."""

    def pretend(platform, **fields):
        real = backend.extension()
        fields = {
            "interface_version": real.interface_version,
            "jaxlib_version": real.jaxlib_version,
            "__file__": str(tmp_path / "_jax_he_native.so"),
            **fields,
        }
        module = types.SimpleNamespace(**fields) if "targets" in fields else None
        monkeypatch.setitem(sys.modules, "_jax_he_native", module)
        monkeypatch.setattr(backend, "home_platform", lambda: platform)
        for name in ("_load", "_default_backend"):
            monkeypatch.setattr(backend, name, functools.cache(getattr(backend, name).__wrapped__))

    return pretend


@pytest.mark.parametrize(
    ("platform", "fields", "reason"),
    [
        ("cuda", {"targets": {"cpu": {}}}, "has a GPU, but the build has no CUDA kernels.*nvcc"),
        ("tpu", {"targets": {"cpu": {}}}, "none for tpu"),
        ("cpu", {}, "does not load.*pip install"),
        ("cpu", {"targets": {"cpu": {}}, "interface_version": 0}, "another version"),
        ("cpu", {"targets": {"cpu": {}}, "jaxlib_version": "9.0.0"}, "jaxlib 9.0.0.*Upgrade"),
    ],
)
def test_without_kernels_the_reference_runs_after_one_warning(install, platform, fields, reason):
    install(platform, **fields)
    poly = POLY(he.Ring(2, [5]), [1, 2])
    with pytest.warns(RuntimeWarning, match=reason) as caught:
        assert he.ntt(poly).residues.tolist() == [[0, 2]]
    assert len(caught) == 1
    with warnings.catch_warnings(action="error"):
        assert not is_native(jax.jit(lambda p: he.ntt(p)))
    with pytest.raises(he.BackendError, match=reason), he.backend("native"):
        pass


def test_what_a_build_left_out_is_named(install, tmp_path, capsys):
    missing = "the CUDA kernels, which need nvcc 12.0 or later, not 11.5.119"
    record = {"cuda": "", "architectures": "", "left_out": missing}
    (tmp_path / "_jax_he_native.json").write_text(json.dumps(record))
    install("cuda", targets={"cpu": {}})
    with pytest.raises(he.BackendError, match=missing), he.backend("native"):
        pass
    assert main(["doctor"]) == 1
    assert f"Left out    {missing}" in capsys.readouterr().out


@pytest.mark.quick
def test_handlers_that_the_runtime_rejects_leave_jax_working():
    """A handler that reports no API version is, to XLA, one of a version that it has dropped."""
    script = """
import ctypes, warnings, jax, _jax_he_native, jax_he as he
handler = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p)(lambda frame: None)
_jax_he_native.targets["cpu"]["transform"] = jax.ffi.pycapsule(handler)
with warnings.catch_warnings(record=True) as caught:
    print(he.ntt(he.Poly.from_integers(he.Ring(2, [5]), [1, 2])).residues.tolist())
print(he.active_backend(), *(warning.message for warning in caught))
"""
    result, report = run_python("-c", script, JAX_PLATFORMS="cpu").split("\n", 1)
    assert result == "[[0, 2]]"
    assert re.match(r"reference .*rejects its kernels.*API version.*--no-build-isolation", report)


def test_bad_choices_are_refused():
    with pytest.raises(he.ParameterError, match=r"'cuda'.*\"opencl\""), he.backend("cuda"):
        pass
    with pytest.raises(he.ParameterError, match="device=0"), he.backend("native", device=0):
        pass


def test_opencl_without_pyopencl_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "pyopencl", None)
    monkeypatch.delitem(sys.modules, "jax_he._runtime.opencl.device", raising=False)
    with pytest.raises(he.BackendError, match=r"pyopencl.*\[opencl\]"), he.backend("opencl"):
        pass
    assert he.active_backend() == "native"


def test_a_program_makes_twiddles_that_are_too_large_to_be_constants(monkeypatch):
    x = POLY(he.Ring(64, he.primes(64, [47, 53])), range(64))
    monkeypatch.setattr(basis, "_LARGEST_CONSTANT_BYTES", 0)
    program = jax.jit(lambda x: he.ntt(x)).lower(x).compile()
    assert "jax_he_v2_twiddles" in program.as_text()
    assert program(x).residues.tolist() == he.ntt(x).residues.tolist()
