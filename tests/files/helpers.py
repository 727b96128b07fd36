import numpy as np

from lumigrad._core import trees
from lumigrad._files import container


def assert_same(actual, expected):
    """Equal structure, leaf types, dtypes and bits."""
    (leaves, structure), (others, other_structure) = trees.flatten(actual), trees.flatten(expected)
    assert structure == other_structure
    for leaf, other in zip(leaves, others, strict=True):
        assert type(leaf) is type(other)
        if isinstance(other, np.ndarray | np.generic):
            assert (leaf.dtype, leaf.shape) == (other.dtype, other.shape)
            assert leaf.tobytes() == other.tobytes()
        else:
            assert repr(leaf) == repr(other)


def rewrite(path, edit):
    """Edit a file's description, and give it a checksum that matches."""
    tensors, text = container.read(path)
    container.write(path, tensors, edit(text))
