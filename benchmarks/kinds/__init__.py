"""Models that are written once, over a `Library` that holds each library's best operations."""

from . import networks, science
from .common import Library, Model

KINDS = {
    make.__name__: make
    for make in (
        *(networks.unet, networks.dilated, networks.transformer, networks.graph),
        *(networks.deeponet, networks.gru, networks.fourier),
        *(science.kalman, science.gaussian, science.sorting, science.forces, science.solve),
    )
}

__all__ = ["KINDS", "Library", "Model"]
