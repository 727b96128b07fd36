"""Chooses the axis of each variable that lies along the lanes of a vector.

With the batch in the lanes, a narrow layer wastes none, weights need no packing, and softmax,
pooling and convolution work across vectors instead of within them. Where there are too few images
for that, their channels or the positions along their rows fill the lanes.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence

from .. import _primitives as P
from .._control import scan_p
from .._core import Graph, Node, Variable
from .axes import AxisClass, AxisClasses, product_sizes
from .convolutions import Convolution, batch_lanes_pay, convolutions, image_lanes, lane_use
from .gathers import moves_rows
from .scans import Scan

# Transposing an array costs about as much as this many elementwise passes over it.
_TRANSPOSE_PASSES = 8
# With the batch in the lanes, products need no transposed weights. That is worth this much waste.
_PRODUCT_BIAS = 1.05
# Gathers and scatters move whole rows, so each element is transposed and passes through memory on
# its way to or from them. That costs about as much as this many multiply-adds.
_ROW_MOVING = 24


def lane_axes(graph: Graph, vector_bytes: int) -> dict[Variable, int]:
    """For each variable that should not be stored in C order, the axis to store innermost."""
    classes = AxisClasses(graph)
    chosen: dict[Variable, int] = {}
    # The nodes that loop over each variable: the one that makes it, and those that reduce it.
    loops: dict[Variable, list[Node]] = defaultdict(list)
    for node in classes.nodes:
        for variable in node.inputs[:1] if node.primitive.reduces else node.outputs[:1]:
            loops[variable].append(node)
    boundary_uses = Counter((*graph.inputs, *graph.outputs))
    # The variables whose rows have to be contiguous.
    rowwise: set[Variable] = set()
    for node in filter(moves_rows, classes.nodes):
        source = node.inputs[node.primitive is P.scatter_p]
        rowwise.update((source, *node.outputs))
    # A recurrence reads and writes its stacks a row at a time too.
    stacks = {
        stack
        for scan in (Scan.of(node) for node in classes.nodes if node.primitive is scan_p)
        if scan.carried_in
        for stack, row in scan.rows_in + scan.rows_out
        if row.size > 1
    }

    def pays(batch: AxisClass) -> bool:
        moved = sum(
            v.size for v, axis in batch.members if v in rowwise or (v in stacks and not axis)
        )
        return _pays(batch, loops, classes.steps, boundary_uses, moved, vector_bytes)

    images: dict[AxisClass, list[Convolution]] = defaultdict(list)
    for convolution in convolutions(classes.nodes):
        images[classes.of(convolution.features, 0)].append(convolution)
    few_images = {
        batch
        for batch, found in images.items()
        if not (batch_lanes_pay(found, vector_bytes) and pays(batch))
    }
    # Batches of images choose first. A row block and the leftover rows have different batch axes
    # but share their channel axes, and the blocks matter more.
    for batch in sorted(classes.batches(images), key=lambda b: (b not in images, b in few_images)):
        if batch in few_images:
            chosen = _within_images(images[batch], classes, vector_bytes) | chosen
            # The dense layers may still have the batch in their lanes.
            batch = AxisClass(batch.size, [m for m in batch.members if len(m[0].shape) <= 2])
        if pays(batch):
            for variable, axis in batch.members:
                chosen.setdefault(variable, axis)
    for node in filter(moves_rows, classes.nodes):
        (result,) = node.outputs
        if node.primitive is P.scatter_p and chosen.get(result, math.inf) < len(node.inputs) - 2:
            del chosen[result]
    return chosen


def _within_images(
    found: Sequence[Convolution], classes: AxisClasses, vector_bytes: int
) -> dict[Variable, int]:
    """The lane axes for convolutions that do not have the batch in their lanes, and for all
    variables that share those axes. Channel axes are assigned last, since their classes continue
    through pooling into images of other sizes, which may have chosen positions."""
    choices, _ = image_lanes(found, vector_bytes)
    chosen: dict[Variable, int] = {}
    seen: set[AxisClass] = set()
    for convolution in sorted(found, key=lambda convolution: choices[convolution] == "channels"):
        for image in (convolution.features, convolution.image):
            last = len(image.shape) - 1
            own = classes.of(
                image,
                convolution.channel_axis(image) if choices[convolution] == "channels" else last,
            )
            if own not in seen:
                seen.add(own)
                for variable, axis in own.members:
                    if len(variable.shape) > 2 and own.size > 1:
                        chosen.setdefault(variable, axis)
    return chosen


def _pays(
    batch: AxisClass,
    loops: dict[Variable, list[Node]],
    steps: dict[Node, int],
    boundary_uses: Counter[Variable],
    moved: int,
    vector_bytes: int,
) -> bool:
    """Whether the work on `batch` is cheaper with that axis in the lanes than in C order.
    `moved` counts the elements whose rows would have to be made contiguous again."""
    members = dict(batch.members)
    in_c_order = 0.0
    in_batch_lanes: float = _ROW_MOVING * moved
    has_product = mixes_columns = False
    for variable, node in [(v, node) for v in members for node in loops.get(v, ())]:
        primitive = node.primitive
        is_product = primitive is P.contract_p
        has_product |= is_product
        mixes_columns |= not primitive.elementwise
        if is_product or primitive.elementwise or primitive.reduces:
            lanes = max(vector_bytes // max(variable.dtype.itemsize, 4), 1)
            work = math.prod(variable.shape)
            if is_product:
                work = math.prod(product_sizes(node).values())
            work *= steps.get(node, 1)
            last = next((size for size in reversed(variable.shape) if size > 1), 1)
            in_c_order += work / lane_use(last, lanes)
            in_batch_lanes += work / lane_use(batch.size, lanes)
    if has_product:
        return in_batch_lanes < _PRODUCT_BIAS * in_c_order
    boundary = sum(math.prod(variable.shape) * boundary_uses[variable] for variable in members)
    return mixes_columns and in_batch_lanes + _TRANSPOSE_PASSES * boundary < in_c_order
