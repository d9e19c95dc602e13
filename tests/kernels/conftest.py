"""Fixtures of the CUDA sweeps."""

import pytest
from support import CUDA_PATHS, has_gpu

from jax_he._runtime import native, programs


@pytest.fixture(scope="module")
def paths(request):
    if has_gpu():
        return CUDA_PATHS
    if not request.config.getoption("--rehearse-cuda"):
        pytest.skip("there is no GPU")
    return [path._replace(platform="cpu", device=1) for path in CUDA_PATHS]


@pytest.fixture
def little_scratch(monkeypatch):
    def limit(size):
        monkeypatch.setattr(native, "_SCRATCH_BYTES", size)
        # A compiled program keeps the size of its scratch.
        monkeypatch.setattr(programs, "cache", programs.ProgramCache(per_operation=64, total=1024))

    return limit
