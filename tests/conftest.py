"""Settings for the whole suite."""

import os
import shutil
import tempfile


def pytest_configure(config):
    """Each run starts with an empty code cache of its own, which its workers share."""
    config.addinivalue_line("markers", "gpu: needs a real GPU, and is skipped without one")
    os.environ.setdefault("JAX_NUM_CPU_DEVICES", "2")  # so that placement can be tested
    os.environ.setdefault("LUMIGRAD_TRACEBACK", "full")  # a failing test shows where it failed
    if not hasattr(config, "workerinput"):
        folder = tempfile.mkdtemp(prefix="lumigrad-cache-")
        os.environ["LUMIGRAD_CACHE_DIR"] = folder
        config.add_cleanup(lambda: shutil.rmtree(folder, ignore_errors=True))
