"""What the build compiles for, when nvcc cannot do all that is wanted."""

import os
import shutil
import subprocess
import sysconfig

import pytest
from support import ROOT

from jax_he._runtime import cuda_support

DEFAULT = "75-real;80-real;90"
UP_TO_HOPPER = "50;52;53;60;61;62;70;72;75;80;86;87;89;90"
# As `nvcc --list-gpu-arch` orders them.
KNOWN = {
    "11.8": UP_TO_HOPPER,
    "12.0": UP_TO_HOPPER,
    "12.1": UP_TO_HOPPER,
    "12.8": UP_TO_HOPPER + ";100;101;120",
    "13.0": "75;80;86;87;88;89;90;100;110;103;120;121",
}


@pytest.fixture
def choose(tmp_path):
    cmake = shutil.which("cmake", path=sysconfig.get_path("scripts")) or shutil.which("cmake")
    if not cmake and not os.environ.get("CI"):
        pytest.skip("needs CMake")

    def run(wanted, nvcc):
        (tmp_path / "choose.cmake").write_text(f"""
            cmake_minimum_required(VERSION 3.26)
            include("{ROOT}/cuda/architectures.cmake")
            choose_cuda_architectures("{wanted}" {nvcc} "{KNOWN[nvcc]}")
            message("${{cuda_architectures}}|${{cuda_left_out}}")
        """)
        command = [cmake, "-P", tmp_path / "choose.cmake"]
        done = subprocess.run(command, capture_output=True, text=True, check=True)
        return done.stderr.strip().split("|")

    return run


@pytest.mark.parametrize(
    ("wanted", "nvcc"),
    [(DEFAULT, "13.0"), (DEFAULT, "12.1"), ("89-real", "12.0"), ("90a;all-major", "13.0")],
)
def test_what_nvcc_can_do_is_built_as_asked(choose, wanted, nvcc):
    assert choose(wanted, nvcc) == [wanted, ""]


@pytest.mark.parametrize(
    ("wanted", "nvcc", "built", "card"),
    [
        (DEFAULT, "12.0", "75-real;80-real;80-virtual", (9, 0)),
        ("90-real", "12.0", "80-virtual", (9, 0)),
        ("120-real", "12.0", "80-virtual", (12, 0)),
        ("120-real", "12.1", "90-virtual", (12, 0)),
        ("121-real", "12.8", "120", (12, 1)),
        ("130-real", "13.0", "120-virtual", (13, 0)),
    ],
)
def test_older_code_stands_in_for_a_newer_card(choose, wanted, nvcc, built, card):
    architectures, left_out = choose(wanted, nvcc)
    assert architectures == built
    assert f"the code for {card[0]}{card[1]}, which needs a newer nvcc than {nvcc}" in left_out
    assert any(cuda_support._serves(name, card, compiles_ptx=True) for name in built.split(";"))


@pytest.mark.parametrize(
    ("wanted", "nvcc", "reason"),
    [
        (DEFAULT, "11.8", "nvcc 12.0 or later, not 11.8"),
        ("61-real", "12.1", "75 or later"),
        ("70-real", "13.0", "75 or later"),
    ],
)
def test_only_the_cpu_kernels_remain(choose, wanted, nvcc, reason):
    architectures, left_out = choose(wanted, nvcc)
    assert not architectures and reason in left_out
