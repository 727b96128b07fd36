"""The addresses of SciPy's special functions, which it exports to C through `cython_special`."""

import ctypes
import re

# Generated code calls a function by this and its name in `scipy.special`.
PREFIX = "lumigrad_scipy_"
# Each takes doubles, and then a flag of Cython's that it ignores.
_ON_DOUBLES = re.compile(rb"double \((double, )+int \w+\)")

_signature_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_pointer_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def capsule_address(capsule: object) -> int:
    """The function pointer in one of the capsules that a Cython module exports."""
    return _pointer_of(capsule, _signature_of(capsule))


def address(name: str) -> int | None:
    """Where `scipy.special.<name>` for doubles is."""
    from scipy.special import cython_special  # slow to import, and most programs never need it

    for exported, capsule in cython_special.__pyx_capi__.items():
        # A function of several types has a numbered entry for each.
        is_named = re.fullmatch(rf"(__pyx_fuse_[\d_]+)?{name}", exported)
        if is_named and _ON_DOUBLES.fullmatch(_signature_of(capsule)):
            return capsule_address(capsule)
    return None
