"""Running the examples as a user does, and writing IDX files for them."""

import os
import re
import struct
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
TYPE_CODES = {"u1": 8, "i1": 9, "i2": 11, "i4": 12, "f4": 13, "f8": 14}


def idx_bytes(array):
    code = TYPE_CODES[array.dtype.str[1:]]
    header = struct.pack(f">HBB{array.ndim}I", 0, code, array.ndim, *array.shape)
    return header + array.astype(array.dtype.newbyteorder(">")).tobytes()


def run_python(*arguments):
    environment = {**os.environ, "PYTHONUTF8": "1", "OMP_NUM_THREADS": "1"}
    return subprocess.run(
        [sys.executable, *arguments],
        cwd=ROOT,
        env=environment,
        capture_output=True,
        encoding="utf-8",
    )


def run_quick(name, folder, *arguments):
    """The numbers that an example's quick form prints, by the text before each."""
    result = run_python(f"examples/{name}.py", "--quick", "--output", folder, *arguments)
    assert result.returncode == 0, result.stderr
    assert "FallbackWarning" not in result.stderr
    assert (folder / f"{name}.png").read_bytes().startswith(b"\x89PNG")
    lines = re.findall(r"^(.+): (\d[\d.e+-]*)", result.stdout, re.MULTILINE)
    return {label: float(number) for label, number in lines}
