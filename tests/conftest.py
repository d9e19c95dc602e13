"""Settings for the whole suite, which must be in place before JAX starts a back end."""

import gc
import os
import shutil

# Several test processes share one GPU.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

import hypothesis
import jax
import pytest

from jax_he._runtime import backend

jax.config.update("jax_num_cpu_devices", 4)
# Tracing makes millions of objects that JAX's caches keep, and each collection visits them again.
gc.set_threshold(100_000, 20, 20)

hypothesis.settings.register_profile(
    "suite",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=20,
    suppress_health_check=[hypothesis.HealthCheck.too_slow],
)
hypothesis.settings.load_profile("suite")
pytest.register_assert_rewrite("support")


def pytest_addoption(parser):
    parser.addoption(
        "--rehearse-cuda",
        action="store_true",
        help="run the CUDA sweeps on a second CPU device, to check the tests themselves",
    )
    parser.addoption(
        "--optimize",
        action="store_true",
        help="let XLA optimise the tests' programs as it does a user's, which takes longer",
    )


def compile_quickly():
    """Most programs here take far longer to compile than to run.

    XLA reads its flags once, so the processes that tests start, such as the examples, still have
    its defaults. So does a machine with a GPU, whose compiler would obey these flags too.
    """
    flags = ["--xla_backend_optimization_level=0", "--xla_llvm_disable_expensive_passes=true"]
    if jax.__version_info__ < (0, 11):
        flags.append("--xla_cpu_use_fusion_emitters=false")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XLA_FLAGS", " ".join([*flags, os.environ.get("XLA_FLAGS", "")]))
        jax.devices("cpu")


def pytest_configure(config):
    config.addinivalue_line("markers", "sanitize: touches each kind of CUDA kernel, quickly")
    config.addinivalue_line("markers", "quick: the subset that also runs on the newest JAX")
    config.addinivalue_line("markers", "slow: left to `make test-slow`")
    # Neighbouring tests share compiled programs, so each worker should take a run of them.
    if getattr(config.option, "dist", None) == "load":
        config.option.dist = "worksteal"
    if not config.getoption("--optimize") and not shutil.which("nvidia-smi"):
        compile_quickly()


@pytest.fixture(scope="session", autouse=True)
def native_kernels():
    """Without kernels for the default device, the reference would be compared with itself."""
    with backend.backend("native"):
        pass


@pytest.fixture(params=[False, True], ids=["x64 off", "x64 on"])
def x64(request):
    with jax.enable_x64(request.param):
        yield request.param
