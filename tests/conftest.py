import logging
import os
import signal
from importlib.metadata import version
from pathlib import Path

import pytest
from hypothesis import settings

# Tiny models spend their time compiling. An unknown flag is fatal, so the last needs a version.
QUICK_COMPILING = ["--xla_backend_optimization_level=0", "--xla_llvm_disable_expensive_passes"]
if version("jaxlib").startswith("0.10."):
    QUICK_COMPILING.append("--xla_cpu_use_fusion_emitters=false")

# These must be set before JAX is imported.
os.environ.setdefault("JAX_NUM_CPU_DEVICES", "8")
os.environ.setdefault("XLA_FLAGS", " ".join(QUICK_COMPILING))
os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.1")
os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(Path(".pytest_cache/compiled").resolve()))

os.environ.setdefault("AIEM_CPU_DTYPE", "float32")  # so that tests give the same on every CPU
os.environ["EPATH_USE_TF"] = "false"  # TensorFlow would look for a test's bucket at Google
# A shell starts background jobs with Ctrl-C ignored, and some tests press it.
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGHUP, signal.SIG_DFL)  # which `nohup` ignores, and some tests send

settings.register_profile("quick", max_examples=50, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def shared():
    """Public data and reference figures, which are kept beside the repository."""
    folder = Path(__file__).resolve().parents[2] / "shared"
    if not folder.is_dir():
        if os.environ.get("CI"):
            pytest.fail(f"{folder} is missing")
        pytest.skip("../shared (public data and reference figures) is not here")
    return folder


@pytest.fixture(scope="session")
def towers(tmp_path_factory):
    """Tiny Hugging Face folders with random weights, by family."""
    from tests.tiny_towers import write_towers

    return write_towers(tmp_path_factory.mktemp("towers"))


@pytest.fixture(scope="session")
def tiny_writer(tmp_path_factory):
    """The folder of a tiny SmolVLM with random weights."""
    from tests.tiny_writer import write_writer

    return write_writer(tmp_path_factory.mktemp("writer"))


@pytest.fixture(scope="session")
def presets(tmp_path_factory, towers, tiny_writer):
    from tests.tiny_presets import TinyPresets

    return TinyPresets(tmp_path_factory.mktemp("presets"), towers, tiny_writer)


@pytest.fixture(scope="module")
def exact_products():
    """Accelerators round the inputs of float32 products unless told not to."""
    import jax

    with jax.default_matmul_precision("highest"):
        yield


@pytest.fixture(autouse=True)
def fresh_logging():
    """Undoes the command line's logging set-up, so that caplog works after it."""
    yield
    log = logging.getLogger("aiem_jax")
    log.handlers, log.propagate = [], True
