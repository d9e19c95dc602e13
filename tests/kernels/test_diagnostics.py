"""`python -m jax_he`, and the messages for versions that do not match."""

import functools
import json
import re
import subprocess
import types

import jax
import numpy as np
import pytest
from support import ROOT, has_gpu, python_command

import jax_he as he
from jax_he.__main__ import main
from jax_he._diagnostics import doctor, selftest
from jax_he._runtime import backend, cuda_support, entropy, mechanism

SMALL = ["selftest", "--degrees", "16", "--bits", "30"]


@pytest.fixture
def intercept(monkeypatch):
    """Passes each native call's name and results through a function."""
    run = mechanism._run_native

    def install(alter):
        def altered(target, *rest):
            return alter(target.name, run(target, *rest))

        monkeypatch.setattr(mechanism, "_run_native", altered)

    return install


@pytest.fixture
def rings_only(monkeypatch):
    """The reference of the groups that have fixed sizes takes long to compile."""
    monkeypatch.setattr(selftest, "_fixed_groups", list)


@pytest.mark.slow
def test_selftest_passes_with_every_group(capsys):
    assert main(["selftest", "--degrees", "16", "--bits", "50"]) == 0
    assert capsys.readouterr().out.count(": ok") == 8


def test_selftest_passes(rings_only, capsys):
    assert main(SMALL) == 0
    assert "N = 16, 30-bit primes, 6 operations: ok" in capsys.readouterr().out


def test_selftest_finds_one_wrong_bit_and_goes_on_after_a_failed_launch(
    rings_only, intercept, capsys
):
    def corrupt(name, results):
        if name == "transform":
            raise jax.errors.JaxRuntimeError("no kernel image")
        words = np.array(results[0])
        words.flat[-1] ^= name == "product"
        return [words]

    intercept(corrupt)
    assert main(SMALL) == 1
    output = capsys.readouterr().out
    assert "    forward: no kernel image" in output
    assert "    product: 1 of 96 words differ" in output
    assert f"FAILED: {6 if has_gpu() else 3} of the checks" in output  # A GPU has two paths.


def test_selftest_finds_repeated_entropy(rings_only, monkeypatch, capsys):
    seeds = entropy.fresh_seeds((4,), None)
    monkeypatch.setattr(entropy, "fresh_seeds", lambda *_: seeds)
    assert main(SMALL) == 1
    assert "a seed came twice" in capsys.readouterr().out


def test_every_native_target_has_a_case_that_the_selftest_runs(intercept):
    # Entropy has its own check, every transform reads the twiddles, and the others have no kernel.
    reached = {"entropy", "twiddles", "end_graph", "refuse"}
    intercept(lambda name, results: reached.add(name) or results)
    for _, named in selftest.groups([16], [50]):
        for case in named.values():
            jax.eval_shape(case.run, *case.fill())
    assert reached == set(backend.extension().targets["cpu"])


def test_selftest_has_a_batch_for_which_keys_are_lifted():
    (case,) = dict(selftest.groups([], []))["Lifted keys"].values()
    (chain,), (batch,) = case.run.args, case.operands[0].batch
    assert batch >= chain.choose_lifting(len(chain.moduli)).attributes["lifted_batch"]


def test_selftest_never_compares_the_reference_with_itself(monkeypatch, capsys):
    monkeypatch.setattr(backend, "_load", lambda: "its extension module does not load")
    assert main(SMALL) == 2
    assert "cannot run native kernels" in capsys.readouterr().err
    assert main(["doctor"]) == 1
    assert "Problem: jax-he cannot run native kernels" in capsys.readouterr().out


def test_selftest_refuses_a_bad_size(capsys):
    assert main(["selftest", "--degrees", "1000"]) == 2
    assert "1000" in capsys.readouterr().err


@pytest.mark.quick
def test_doctor(capsys):
    assert main(["doctor"]) == 0
    output = capsys.readouterr().out
    assert f"JAX         {jax.__version__}" in output
    assert f"In use      the {backend.home_platform().upper()} kernels" in output
    assert ("BFV key switch" in output) == has_gpu()


def test_doctor_runs_where_jax_does_not_start():
    command = python_command("-m", "jax_he", "doctor", JAX_PLATFORMS="none_that_exists")
    done = subprocess.run(**command, capture_output=True)
    assert done.returncode == 1
    assert "Problem: JAX does not start" in done.stdout


@pytest.mark.parametrize(
    ("driver", "plugins", "remedy"),
    [
        ((13, 0), {}, 'pip install "jax[cuda13]=='),
        ((12, 4), {}, 'pip install "jax[cuda12]=='),
        ((11, 8), {}, "Upgrade it"),
        ((12, 4), {13: None}, "too old for CUDA 13"),
        ((13, 0), {12: None, 13: None}, "pip uninstall jax-cuda12-plugin"),
        ((13, 0), {12: "0.4.1"}, "not jaxlib's"),
    ],
)
def test_doctor_on_cuda_plugins(monkeypatch, capsys, driver, plugins, remedy):
    matching = doctor.jaxlib.version.__version__
    versions = {f"jax-cuda{major}-plugin": v or matching for major, v in plugins.items()}
    monkeypatch.delenv("JAX_PLATFORMS", raising=False)
    monkeypatch.setattr(cuda_support, "driver_version", lambda: driver)
    monkeypatch.setattr(doctor, "_installed", versions.get)
    assert main(["doctor"]) == 1
    assert remedy in capsys.readouterr().out


DEFAULT = "75-real;80-real;90"


@pytest.mark.parametrize(
    ("toolkit", "architectures", "driver", "card", "reason"),
    [
        ("13.0.88", DEFAULT, (13, 0), "9.0", None),
        ("12.8.93", DEFAULT, (12, 2), "8.9", None),
        ("12.8.93", DEFAULT, (13, 0), "12.0", None),
        ("13.0.88", "all", (13, 0), "8.0", None),
        ("13.0.88", DEFAULT, (12, 8), "9.0", "CUDA 13.0, but the driver supports only CUDA 12.8"),
        ("13.1.80", DEFAULT, (13, 0), "10.0", "CUDA 13.1, but the driver supports only CUDA 13.0"),
        ("13.0.88", "90-real", (13, 0), "12.0", "JAX_HE_CUDA_ARCH=120"),
        ("13.0.88", "90", (13, 0), "8.6", "JAX_HE_CUDA_ARCH=86"),
        ("12.8.93", DEFAULT, (12, 8), "7.0", "need 7.5 or later"),
    ],
)
def test_kernels_that_cannot_run_on_the_card_are_not_used(
    monkeypatch, tmp_path, toolkit, architectures, driver, card, reason
):
    record = {"cuda": toolkit, "architectures": architectures}
    (tmp_path / "_jax_he_native.json").write_text(json.dumps(record))
    extension = types.ModuleType("_jax_he_native")
    extension.__file__, extension.targets = str(tmp_path / "_jax_he_native.so"), {"cuda": {}}
    device = types.SimpleNamespace(compute_capability=card, device_kind="card")
    monkeypatch.setattr(backend, "_load", lambda: extension)
    monkeypatch.setattr(backend, "home_platform", lambda: "cuda")
    fresh = functools.cache(backend._default_backend.__wrapped__)
    monkeypatch.setattr(backend, "_default_backend", fresh)
    monkeypatch.setattr(cuda_support, "driver_version", lambda: driver)
    monkeypatch.setattr(jax, "local_devices", lambda: [device])
    if reason is None:
        assert he.active_backend() == "native"
        return
    with pytest.warns(RuntimeWarning, match=reason):
        assert he.active_backend() == "reference"
    with pytest.raises(he.BackendError, match=reason), he.backend("native"):
        pass


def test_an_old_jax_is_named():
    script = """
import sys, types
sys.modules["jax"] = types.SimpleNamespace(__version__="0.6.2", __version_info__=(0, 6, 2))
import jax_he
"""
    done = subprocess.run(**python_command("-c", script), capture_output=True)
    assert "ImportError: jax-he needs JAX 0.10.2 or later, but 0.6.2 is installed" in done.stderr


def test_the_stub_lists_what_the_extension_has():
    stub = (ROOT / "stubs/_jax_he_native.pyi").read_text()
    declared = set(re.findall(r"^(?:def |class )?(\w+)[:(]", stub, re.MULTILINE))
    present = {name for name in dir(backend.extension()) if not name.startswith("__")}
    assert declared == present | {"has_fast_float64", "launch_counts"}
