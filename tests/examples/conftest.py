import gzip

import numpy as np
import pytest

from tests.examples.helpers import ROOT, idx_bytes


@pytest.fixture(autouse=True)
def importable_examples(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples")


@pytest.fixture(scope="session")
def idx_folder(tmp_path_factory):
    """Ten noisy block patterns in the form of Fashion-MNIST. The training files are gzipped."""
    folder, rng = tmp_path_factory.mktemp("idx"), np.random.default_rng(0)
    patterns = np.kron(rng.integers(0, 2, (10, 4, 4)), np.full((7, 7), 200))
    for split, count, suffix, pack in (
        ("train", 256, ".gz", gzip.compress),
        ("t10k", 128, "", bytes),
    ):
        labels = rng.integers(0, 10, count, np.uint8)
        images = (patterns[labels] + rng.integers(0, 56, (count, 28, 28))).astype(np.uint8)
        for name, array in ("images-idx3", images), ("labels-idx1", labels):
            (folder / f"{split}-{name}-ubyte{suffix}").write_bytes(pack(idx_bytes(array)))
    return folder
