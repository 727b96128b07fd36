"""Finds the products that convolutions expand into, and estimates which axis suits their vector
lanes.

The lanes can hold the batch, the channels, or the positions along an image's rows. The cost of each
choice comes mostly from the lanes that it leaves empty. Costs are in multiply-adds.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from .. import _primitives as P
from .._core import Node, Shape, Variable
from .axes import product_sizes

# Costs for each element of an image: its other work, such as activation and pooling, and
# transposing it for a product whose lane axis differs from its neighbours'.
_OTHER_WORK = 16
_TRANSPOSING = 16
# The extra cost of pooling where it needs strided or partial loads and stores.
_SLOW_POOLING = 30
# With positions in the lanes, loads are unaligned.
_ROW_PENALTY = 1.15


def lane_use(size: int, lanes: int) -> float:
    """The fraction of the lanes that an axis of this size fills."""
    return size / (math.ceil(size / lanes) * lanes)


class Convolution(NamedTuple):
    """A product that is a convolution or one of its gradients.

    It relates three arrays, any of which may be its result: `windows` (N, *channels, *positions,
    *offsets), `weight`, and `features` (N, *channels, *positions), which is the forward
    convolution's output. `image` is the array that the windows slide over.
    """

    node: Node
    window: P.Window
    image: Variable
    windows: Variable
    weight: Variable
    features: Variable
    is_pooled: bool  # whether images of the shape of `features` are pooled

    def channel_axis(self, variable: Variable) -> int:
        """The channel axis of `image` or `features`. A grouped convolution has two, and this is the
        longer."""
        axes = range(1, len(variable.shape) - len(self.window.size))
        return max(reversed(axes), key=variable.shape.__getitem__)

    def cost(self, choice: str, vector_bytes: int, rows: int = 0) -> float:
        """The cost with "batch", "channels" or "positions" in the lanes. `rows` is the number of
        images in a row block, or 0 for the whole batch."""
        lanes = vector_bytes // max(self.features.dtype.itemsize, 4)
        work, result = math.prod(product_sizes(self.node).values()), self.node.outputs[0]
        inputs, outputs = (v.shape[self.channel_axis(v)] for v in (self.image, self.features))
        sizes = {"batch": rows or self.features.shape[0], "positions": self.features.shape[-1]}
        uses = {name: lane_use(size, lanes) for name, size in sizes.items()}
        uses["positions"] /= _ROW_PENALTY * min(self.window.stride[-1], 2)
        uses["channels"] = lane_use(outputs, lanes)
        pools_slowly = choice == "positions" or (choice == "channels" and outputs < lanes)
        pooling = _SLOW_POOLING * (self.is_pooled and pools_slowly)
        other = (_OTHER_WORK + pooling) * math.prod(self.features.shape) / uses[choice]
        if result is not self.features:
            by_inputs = lane_use(inputs, lanes)
            uses["channels"] = max(by_inputs, uses["channels"] * (result is self.weight))
        if result is self.weight:
            # The lanes are summed over, and dot products load both of their factors as vectors.
            uses["batch"] /= 1.2
            uses["positions"] /= 1.2
        transposing = _TRANSPOSING * (math.prod(self.image.shape) + math.prod(self.features.shape))
        return other + min(work / uses[choice], work / max(uses.values()) + transposing)


def convolutions(nodes: Iterable[Node]) -> list[Convolution]:
    """The products among `nodes` that read or make sliding windows over images."""
    products: list[Node] = []
    sliding: dict[Variable, tuple[P.Window, Variable]] = {}
    for node in nodes:
        if node.primitive is P.contract_p:
            products.append(node)
        elif node.primitive is P.unfold_p:
            sliding[node.outputs[0]] = node.params["window"], node.inputs[0]
        elif node.primitive is P.fold_p:
            sliding[node.inputs[0]] = node.params["window"], node.outputs[0]
    multiplied = {variable for node in products for variable in (*node.inputs, *node.outputs)}
    pooled = {image.shape for windows, (_, image) in sliding.items() if windows not in multiplied}
    found = []
    for node in products if sliding else ():
        labelled = list(zip((*node.inputs, *node.outputs), node.params["labels"], strict=True))
        index = next((i for i, (variable, _) in enumerate(labelled) if variable in sliding), None)
        if index is None:
            continue
        windows, own = labelled.pop(index)
        window, image = sliding[windows]
        rank = len(window.size)
        for (features, labels), (weight, _) in (labelled, labelled[::-1]):
            has_channels = min(len(image.shape), len(labels)) >= rank + 2
            if has_channels and (labels[0], labels[-rank:]) == (own[0], own[-2 * rank : -rank]):
                found.append(
                    Convolution(
                        node, window, image, windows, weight, features, features.shape in pooled
                    )
                )
                break
    return found


def image_lanes(
    found: Sequence[Convolution], vector_bytes: int
) -> tuple[dict[Convolution, str], float]:
    """For each convolution, whether "channels" or "positions" should be in the lanes; and the total
    cost. Convolutions at one resolution get the same choice, since they pass images to each
    other."""
    levels: dict[Shape, list[Convolution]] = defaultdict(list)
    for convolution in found:
        levels[convolution.features.shape[-len(convolution.window.size) :]].append(convolution)
    choices, total = {}, 0.0
    for level in levels.values():
        cost, choice = min(
            (sum(convolution.cost(choice, vector_bytes) for convolution in level), choice)
            for choice in ("channels", "positions")
        )
        choices.update(dict.fromkeys(level, choice))
        total += cost
    return choices, total


def batch_lanes_pay(found: Sequence[Convolution], vector_bytes: int, rows: int = 0) -> bool:
    """Whether the batch is a better axis for the lanes than any within an image. It has to be so
    by some margin, since a vector's worth of images takes much more cache than one."""
    cost = sum(convolution.cost("batch", vector_bytes, rows) for convolution in found)
    return 1.05 * cost < image_lanes(found, vector_bytes)[1]
