"""From IR to machine code in this process.

LLVM ends the process where one would expect an exception: on ill-formed IR, a damaged object, a
symbol that it cannot find, or a target machine that two engines own. Each is ruled out here first.
Nothing here sets one of LLVM's global options, which numba would see too.
"""

import contextlib
import ctypes
import functools
import marshal
import os
import threading
from collections.abc import Callable, Iterator, Sequence

import llvmlite
import llvmlite.binding as llvm

from ..._core.errors import GraphError
from ..._version import __version__
from ..threads import get_num_threads
from . import cache, ir, loader, objects
from .target import Target

# Kernels arrive already vectorised and unrolled, so no optimisation pipeline runs. Below this
# level of code generation, registers are allocated badly; above it, only the time grows.
_CODE_GENERATION_LEVEL = 2

# In lines of IR: LLVM's overhead for each function, and the least work that is worth a thread.
_FUNCTION_LINES = 40
_LEAST_PART_LINES = 200
_MOST_PARTS = 8

# llvmlite holds `_lock` during its calls, numba's too, and each thread that compiles holds one of
# `_part_locks`. A child that was forked while another thread held one of them would deadlock. So a
# fork first takes them all, in the reverse of this order.
_lock = getattr(llvm.ffi.lib, "_lock", None) or threading.RLock()
_part_locks = [threading.RLock() for _ in range(_MOST_PARTS + 1)]
if hasattr(os, "register_at_fork"):
    for _each in (_lock, *_part_locks):
        _release = functools.partial(_each.__exit__, None, None, None)
        os.register_at_fork(
            before=_each.__enter__, after_in_parent=_release, after_in_child=_release
        )

# An object file, and the positions of the functions that it holds.
_Part = tuple[bytes, list[int]]


class Library:
    """Loaded functions. Their code is freed with this object, so keep it while they may run."""

    def __init__(self, parts: Sequence[_Part], target: Target, cached: bool) -> None:
        self._memory = [_load_object(code, list(map(_name, own)), target) for code, own in parts]
        found: dict[int, int] = {}
        for (_, positions), memory in zip(parts, self._memory, strict=True):
            found.update(zip(positions, memory.addresses, strict=True))
        self.addresses = [found[position] for position in range(len(found))]
        self.cached = cached  # whether the code came from the disk


def load(functions: Sequence[ir.Function], target: Target) -> Library:
    """Compile `functions`, or fetch them from the cache, for a target that runs here."""
    return begin_loading(functions, target, caller_helps=True)()


def begin_loading(
    functions: Sequence[ir.Function], target: Target, caller_helps: bool = False
) -> Callable[[], Library]:
    """Start `load` on other threads, and give a function that finishes it and returns the
    library."""
    text = module_text(functions, target)
    key = cache.key_of("parts", __version__, llvmlite.__version__, repr(target), text)
    if stored := cache.read(key):
        return functools.partial(Library, marshal.loads(stored), target, cached=True)
    spare = get_num_threads() - 1
    shares = _shares(functions, spare + caller_helps)
    texts = [module_text(functions, target, share) for share in shares]
    done: dict[int, bytes] = {}

    def help_with(part: int, generate: Callable[[int], bytes]) -> None:
        # The caller compiles whatever is left undone, and so gets the error itself.
        with contextlib.suppress(GraphError):
            done[part] = generate(part + (not caller_helps))

    helpers = {}
    for part in range(caller_helps, len(texts) if spare else 0):
        arguments = part, _parsed(texts[part], target)
        with contextlib.suppress(RuntimeError):  # the system may have no more threads
            (helper := threading.Thread(target=help_with, args=arguments, daemon=False)).start()
            helpers[part] = helper

    def finish() -> Library:
        parts = []
        for part, share in enumerate(shares):
            if part in helpers:
                helpers[part].join()
            parts.append((done.get(part) or _parsed(texts[part], target)(0), share))
        cache.write(key, marshal.dumps(parts))
        return Library(parts, target, cached=False)

    return finish


def _load_object(
    code: bytes, names: list[str], target: Target
) -> loader.MappedObject | loader.LlvmLoadedObject:
    missing = unresolved_symbols(code, target)
    if missing:
        raise GraphError(f"native code calls {', '.join(missing)}, which this system lacks")
    if _is_mapped_directly(target):
        return loader.MappedObject(code, names)
    with _lock:
        return loader.LlvmLoadedObject(code, names, _machine(target))


def _shares(functions: Sequence[ir.Function], threads: int) -> list[list[int]]:
    """Divide the functions among threads. Gives the positions of those that each one compiles."""
    sizes = [function.line_count + _FUNCTION_LINES for function in functions]
    count = min(threads, _MOST_PARTS, len(sizes), sum(sizes) // _LEAST_PART_LINES)
    shares: list[list[int]] = [[] for _ in range(max(count, 1))]
    # The first share is the caller's. It starts with a handicap, since the caller also parses the
    # IR of all the others.
    loads = [sum(sizes) // 16, *[0] * (len(shares) - 1)]
    for position in sorted(range(len(sizes)), key=sizes.__getitem__, reverse=True):
        lightest = loads.index(min(loads))
        shares[lightest].append(position)
        loads[lightest] += sizes[position]
    return [share for share in shares if share]


def emit_object(functions: Sequence[ir.Function], target: Target) -> bytes:
    """The object file that `load` would use on `target`, which need not be this machine."""
    return _parsed(module_text(functions, target), target)(0)


def emit_linkable(text: str, target: Target) -> bytes:
    """A module's IR as an object file for the system's own linker."""
    return _parsed(text, target, linkable=True)(0)


def unresolved_symbols(code: bytes, target: Target) -> list[str]:
    """The functions that an object calls and that cannot be found. For another system's object,
    this process's C library stands in for that system's."""
    foreign = target.triple != llvm.get_process_triple()
    provided = {"__chkstk"} if foreign and "windows" in target.triple else set()
    names = objects.undefined_symbols(code)
    return [name for name in names if name not in provided and not loader.find_function(name)]


def module_text(
    functions: Sequence[ir.Function], target: Target, positions: Sequence[int] = ()
) -> str:
    """The IR of the functions at `positions`, or of all."""
    positions = positions or range(len(functions))
    attributes = function_attributes(target)
    return "\n".join(
        [
            f'target triple = "{_loadable_triple(target)}"',
            *sorted({line for i in positions for line in functions[i].declarations}),
            *(functions[i].text(_name(i), attributes) for i in positions),
        ]
    )


def function_attributes(target: Target) -> str:
    """Without these, LLVM may split 512-bit vectors in two on Intel's processors."""
    bits = 8 * target.vector_bytes
    return f'"prefer-vector-width"="{bits}" "min-legal-vector-width"="{bits}"'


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


def _machine(target: Target, linkable: bool = False) -> llvm.TargetMachine:
    with _lock:
        _initialize(target.triple.partition("-")[0])
    small = linkable or _is_mapped_directly(target)
    triple = target.triple if linkable else _loadable_triple(target)
    return llvm.Target.from_triple(triple).create_target_machine(
        cpu=target.cpu,
        features=target.features,
        opt=_CODE_GENERATION_LEVEL,
        reloc="pic" if small else "default",
        codemodel="small" if small else "large",
        jit=True,
    )


@contextlib.contextmanager
def _refusals_reported() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        raise GraphError(f"LLVM refused the generated code: {error}") from None


def _parsed(text: str, target: Target, linkable: bool = False) -> Callable[[int], bytes]:
    """Parse the IR, and give a function that compiles it to an object file. That function may be
    called once, with the index of the part lock to hold. It is nearly all one call into LLVM, so
    another thread can run it without waiting for the GIL."""
    with _refusals_reported(), contextlib.ExitStack() as stack:
        # A context never frees its constants, so each module has its own.
        context = stack.enter_context(llvm.create_context())
        machine = stack.enter_context(_machine(target, linkable))
        module = stack.enter_context(llvm.parse_assembly(text, context))
        module.data_layout = str(machine.target_data)
        module.verify()
        owned = stack.pop_all()

    def generate(lock: int) -> bytes:
        with owned, _refusals_reported(), _part_locks[lock]:
            return _generate(machine, module)

    return generate


def _generate(machine: llvm.TargetMachine, module: llvm.ModuleRef) -> bytes:
    """`machine.emit_object(module)` without llvmlite's lock. LLVM needs none between modules that
    each have their own context and machine."""
    library = llvm.ffi.lib
    locked = library.LLVMPY_TargetMachineEmitToMemory
    with llvm.ffi.OutputString() as error:
        if not (buffer := getattr(locked, "_cfn", locked)(machine, module, 1, error)):
            raise RuntimeError(str(error))
    try:
        start, size = library.LLVMPY_GetBufferStart(buffer), library.LLVMPY_GetBufferSize(buffer)
        return ctypes.string_at(start, size)
    finally:
        library.LLVMPY_DisposeMemoryBuffer(buffer)
