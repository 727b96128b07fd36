"""The simplifier's rules for native code alone. Devices have good kernels for these primitives."""

from .. import _primitives as P
from .._primitives.convolution import convolution_input_p
from .input_gradients import as_forward
from .powers import constant_power
from .simplify import Rules

NATIVE_RULES: Rules = {convolution_input_p: as_forward, P.power: constant_power}
