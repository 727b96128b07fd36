"""Settings for the whole suite."""

import os
import shutil
import tempfile
import zlib
from collections import defaultdict


def pytest_addoption(parser):
    parser.addoption("--sample", type=int, metavar="N", help="run N cases of each test at most")


def pytest_collection_modifyitems(config, items):
    """A sample has every test function, and the same few of its cases on each run."""
    if not (size := config.getoption("sample")):
        return
    cases = defaultdict(list)
    for item in sorted(items, key=lambda item: zlib.crc32(item.nodeid.encode())):
        cases[item.nodeid.partition("[")[0]].append(item)
    dropped = {item for group in cases.values() for item in group[size:]}
    config.hook.pytest_deselected(items=list(dropped))
    items[:] = [item for item in items if item not in dropped]


def pytest_configure(config):
    """Each run starts with an empty code cache of its own, which its workers share."""
    config.addinivalue_line("markers", "gpu: needs a real GPU, and is skipped without one")
    os.environ.setdefault("JAX_NUM_CPU_DEVICES", "2")  # so that placement can be tested
    os.environ.setdefault("LUMIGRAD_TRACEBACK", "full")  # a failing test shows where it failed
    if not hasattr(config, "workerinput"):
        folder = tempfile.mkdtemp(prefix="lumigrad-cache-")
        os.environ["LUMIGRAD_CACHE_DIR"] = folder
        config.add_cleanup(lambda: shutil.rmtree(folder, ignore_errors=True))
