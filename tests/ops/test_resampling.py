import itertools
from functools import partial

import numpy as np
from torch.nn import functional as F

from lumigrad import ops
from tests.ops.helpers import Case, both_dtypes, compare, draw


@both_dtypes
def test_upsample_matches_pytorch(dtype):
    def cases(seed):
        rng = np.random.default_rng(seed)
        rank = (seed + 1) % 3 + 1
        x = rng.normal(size=(2, 2, *draw(rng, 2, 7, rank)))
        size, scale = draw(rng, 1, 12, rank), [2, 1.5, 3, 0.7, 2.6][seed % 5]
        ours, theirs = (
            ({"size": size},) * 2 if seed % 2 else ({"scale": scale}, {"scale_factor": scale})
        )
        yield Case(partial(ops.upsample, **ours), partial(F.interpolate, **theirs), [x], ours)
        linear = ["linear", "bilinear", "trilinear"][rank - 1]
        for align_corners in (False, True):
            yield Case(
                partial(ops.upsample, **ours, mode="linear", align_corners=align_corners),
                partial(F.interpolate, **theirs, mode=linear, align_corners=align_corners),
                [x],
                (x.shape, ours, align_corners),
            )

    compare(itertools.chain(*map(cases, range(20))), dtype)


@both_dtypes
def test_pixel_shuffle_matches_pytorch(dtype):
    x = np.random.default_rng(0).normal(size=(2, 18, 3, 6))
    cases = [
        Case(lambda x: ops.pixel_shuffle(x, 3), lambda x: F.pixel_shuffle(x, 3), [x]),
        Case(lambda x: ops.pixel_unshuffle(x, 3), lambda x: F.pixel_unshuffle(x, 3), [x]),
    ]
    compare(cases, dtype)


def test_pixel_shuffle_in_other_ranks():
    assert ops.pixel_shuffle([[[1, 2], [3, 4]]], 2).tolist() == [[[1, 3, 2, 4]]]
    x = np.arange(96).reshape(1, 16, 1, 2, 3)
    np.testing.assert_array_equal(ops.pixel_unshuffle(ops.pixel_shuffle(x, 2), 2), x)
