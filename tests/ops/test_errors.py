import numpy as np
import pytest

import lumigrad as lg
from lumigrad import ops

X, W, V = np.ones((2, 4, 5, 5)), np.ones((6, 4, 3, 3)), np.ones(4)
KEY = lg.random.key(0)

BAD_VALUES = [
    (lambda: ops.conv(X, W, dilation=3), "conv: .*larger than the padded input"),
    (lambda: ops.conv(X, W, groups=3), "3 groups do not divide the 4 input channels"),
    (lambda: ops.conv(X, W[:, :1], groups=4), "4 groups do not divide the 6 output channels"),
    (lambda: ops.conv(X[:, :3], W), "needs 4 input channels"),
    (lambda: ops.conv(X[0], W), "missing batch or channel axis"),
    (lambda: ops.conv(X, W, V), r"bias of shape \(6,\)"),
    (lambda: ops.conv(X, W, stride=0), "stride must be at least 1"),
    (lambda: ops.conv(X, W, stride=(1, 1, 1)), "2 spatial axes"),
    (lambda: ops.conv(X, W, padding=-1), "padding must be at least 0"),
    (lambda: ops.conv(X, W, padding="full"), '"valid", "same"'),
    (lambda: ops.conv(X, W, padding=((1, 2, 3), 1)), "pairs"),
    (lambda: ops.depthwise_conv(X, np.ones((4, 2, 1, 1))), "depthwise_conv: "),
    (lambda: ops.conv_transpose(X, W), "needs 6 input channels"),
    (lambda: ops.conv_transpose(X, W[:4], output_padding=1), "output_padding"),
    (lambda: ops.conv_transpose(X, W[:4], padding=4), "leaves an output"),
    (lambda: ops.conv_grad_input(X, W, X.shape), r"dy of shape \(2, 6, 3, 3\)"),
    (lambda: ops.conv_grad_weight(X, X, W.shape), r"dy of shape \(2, 6, 3, 3\)"),
    (lambda: ops.fold(X[0], (5, 5), 2), r"\(N, C \* 4, 16\)"),
    (lambda: ops.max_pool(X, 6), "max_pool: .*larger than the padded input"),
    (lambda: ops.mean_pool(V, 2), r"\(N, C, \*spatial\)"),
    (lambda: ops.lp_pool(X, 0, 2), "p must be positive"),
    (lambda: ops.adaptive_mean_pool(X, 0), "size must be at least 1"),
    (lambda: ops.scatter("sum", V, [0] * 4), "one of add, sub"),
    (lambda: ops.scatter("add", V, [0]), "shape of src"),
    (lambda: ops.scatter("add", V, [0] * 4, size=2, out=np.zeros(3)), "out of shape"),
    (lambda: ops.dropout(KEY, V, 1.1), r"in \[0, 1\], got 1.1"),
    (lambda: ops.dropout(KEY, V, V / 2), "one number"),
    (lambda: ops.batch_norm(X, V[:3], V, V, V, training=True), r"weight of shape \(4,\)"),
    (lambda: ops.batch_norm(X, V, V, None, None, training=False), "running_mean"),
    (lambda: ops.batch_norm(X, V, V, V, V, training=True, momentum=2), "momentum"),
    (lambda: ops.instance_norm(X[:, :, :1, :1]), "more than one value"),
    (lambda: ops.group_norm(X, 3), "3 groups do not divide"),
    (lambda: ops.layer_norm(X, 4), r"ends in \(4,\)"),
    (lambda: ops.softmax(V, 1), "axis 1 is out of range"),
    (lambda: ops.logsumexp(X, (0, -4)), "twice"),
    (lambda: ops.glu(X), "even length"),
    (lambda: ops.gelu(V, "fast"), "approximate"),
    (lambda: ops.upsample(X), "either scale or size"),
    (lambda: ops.upsample(X, 0.1), "at least one element"),
    (lambda: ops.upsample(X, 2, mode="cubic"), "mode"),
    (lambda: ops.pixel_shuffle(X, 3), "multiple of 9 channels"),
    (lambda: ops.batched_matmul(X, W), "leading axes broadcast"),
    (lambda: ops.scaled_dot_product_attention(X, X[:, :3], X[:, :3]), "G divides H"),
    (lambda: ops.scaled_dot_product_attention(X, X, X, bias=V), "does not broadcast"),
]
BAD_TYPES = [
    (lambda: ops.relu("text"), "relu: expected an array"),
    (lambda: ops.sigmoid(V * 1j), "real numbers"),
    (lambda: ops.conv(X, None), "conv: expected an array"),
    (lambda: ops.conv(X, W, stride=1.5), "integer for stride"),
    (lambda: ops.gather(V, V), "integers for index"),
    (lambda: ops.gather(V, V > 0), "integers for index"),
    (lambda: ops.one_hot([0], 2, dtype=str), "real or boolean dtype"),
    (lambda: ops.dropout(0, V, 0.5), "expected a key"),
    (lambda: ops.batch_norm(X, V, V, V, V, training=True, out=X), "tuple of three"),
    (lambda: ops.scaled_dot_product_attention(X, X, X, mask=X), "boolean mask"),
]


@pytest.mark.parametrize(
    ("kind", "call", "message"),
    [(ValueError, *row) for row in BAD_VALUES] + [(TypeError, *row) for row in BAD_TYPES],
)
def test_bad_input_gets_a_clear_error(kind, call, message):
    with pytest.raises(kind, match=message) as caught:
        call()
    assert isinstance(caught.value, lg.LumigradError)
