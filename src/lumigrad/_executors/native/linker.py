"""From IR to machine code in this process.

LLVM ends the process where one would expect an exception: on ill-formed IR, a damaged object, a
symbol that it cannot find, or a target machine that two engines own. Each is ruled out here first.
Nothing here sets one of LLVM's global options, which numba would see too.
"""

import functools
import os
import threading
from collections.abc import Sequence

import llvmlite
import llvmlite.binding as llvm

from ..._core.errors import GraphError
from ..._version import __version__
from . import cache, ir, loader, objects
from .target import Target

# Kernels arrive already vectorised and unrolled, so no optimisation pipeline runs. Below this
# level of code generation, registers are allocated badly; above it, only the time grows.
_CODE_GENERATION_LEVEL = 2

# llvmlite holds this lock during every call, numba's too. A child that was forked while another
# thread held it would wait for ever, so a fork waits for it instead.
_lock = getattr(llvm.ffi.lib, "_lock", None) or threading.RLock()
if hasattr(os, "register_at_fork"):
    _release = functools.partial(_lock.__exit__, None, None, None)
    os.register_at_fork(before=_lock.__enter__, after_in_parent=_release, after_in_child=_release)


class Library:
    """Loaded functions. Their code is freed with this object, so keep it while they may run."""

    def __init__(self, memory: loader.Mapping | loader.Engine, cached: bool) -> None:
        self._memory = memory
        self.addresses = memory.addresses
        self.cached = cached  # whether the code came from the disk


def load(functions: Sequence[ir.Function], target: Target) -> Library:
    """Compile `functions`, or fetch them from the cache, for a target that runs here."""
    text = module_text(functions, target)
    key = cache.key_of(__version__, llvmlite.__version__, repr(target), text)
    stored = cache.read(key)
    code = stored or _compile(text, target)
    if stored is None:
        cache.write(key, code)
    missing = unresolved_symbols(code, target)
    if missing:
        raise GraphError(f"native code calls {', '.join(missing)}, which this system lacks")
    names = [_name(i) for i in range(len(functions))]
    if _is_mapped_directly(target):
        return Library(loader.Mapping(code, names), cached=stored is not None)
    with _lock:
        return Library(loader.Engine(code, names, _machine(target)), cached=stored is not None)


def emit_object(functions: Sequence[ir.Function], target: Target) -> bytes:
    """The object file that `load` would use on `target`, which need not be this machine."""
    return _compile(module_text(functions, target), target)


def unresolved_symbols(code: bytes, target: Target) -> list[str]:
    """The functions that an object calls and that cannot be found. For another system's object,
    this process's C library stands in for that system's."""
    foreign = target.triple != llvm.get_process_triple()
    provided = {"__chkstk"} if foreign and "windows" in target.triple else set()
    names = objects.undefined_symbols(code)
    return [name for name in names if name not in provided and not loader.find_function(name)]


def module_text(functions: Sequence[ir.Function], target: Target) -> str:
    # Without these, LLVM may split 512-bit vectors in two on Intel's processors.
    bits = 8 * target.vector_bytes
    attributes = f'"prefer-vector-width"="{bits}" "min-legal-vector-width"="{bits}"'
    return "\n".join(
        [
            f'target triple = "{_loadable_triple(target)}"',
            *sorted({line for function in functions for line in function.declarations}),
            *(function.text(_name(i), attributes) for i, function in enumerate(functions)),
        ]
    )


def _name(position: int) -> str:
    return f"lumigrad_{position}"


def _loadable_triple(target: Target) -> str:
    """On Windows, LLVM's loader takes only ELF."""
    return target.triple + "-elf" if "windows" in target.triple else target.triple


@functools.cache
def _initialize(architecture: str) -> None:
    if llvm.get_process_triple().startswith(architecture):
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
    else:
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()


def _is_mapped_directly(target: Target) -> bool:
    return target.is_x86 and "linux" in target.triple


def _machine(target: Target) -> llvm.TargetMachine:
    _initialize(target.triple.partition("-")[0])
    small = _is_mapped_directly(target)
    return llvm.Target.from_triple(_loadable_triple(target)).create_target_machine(
        cpu=target.cpu,
        features=target.features,
        opt=_CODE_GENERATION_LEVEL,
        reloc="pic" if small else "default",
        codemodel="small" if small else "large",
        jit=True,
    )


def _compile(text: str, target: Target) -> bytes:
    # A context never frees its constants, so each module has its own.
    with _lock, llvm.create_context() as context, _machine(target) as machine:
        try:
            with llvm.parse_assembly(text, context) as module:
                module.data_layout = str(machine.target_data)
                module.verify()
                return machine.emit_object(module)
        except RuntimeError as error:
            raise GraphError(f"LLVM refused the generated code: {error}") from None
