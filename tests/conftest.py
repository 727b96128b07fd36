"""Settings for the whole suite."""

import os
import shutil
import tempfile


def pytest_configure(config):
    """Each run starts with an empty code cache of its own, which its workers share."""
    if not hasattr(config, "workerinput"):
        folder = tempfile.mkdtemp(prefix="lumigrad-cache-")
        os.environ["LUMIGRAD_CACHE_DIR"] = folder
        config.add_cleanup(lambda: shutil.rmtree(folder, ignore_errors=True))
