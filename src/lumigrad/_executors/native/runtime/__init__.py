"""The machine code that every program shares: it checks arguments, walks a table of instructions,
and hands work to other threads. `frame.py` describes the words that it reads."""

from ..ir import Function
from ..target import Target
from . import entry, interpreter, sharing


def runtime_functions(target: Target) -> dict[str, Function]:
    return {
        "enter": entry.enter(),
        "resume": entry.resume(),
        "drive": entry.drive(),
        "poll": entry.poll(target),
        "run": interpreter.run(),
        "clock": interpreter.clock(),
        "blocks": sharing.blocks(),
        "pieces": sharing.pieces(),
        "share": sharing.share(target),
        "work": sharing.work(),
        "worker": sharing.worker(target),
    }
