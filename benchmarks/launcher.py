"""Starts MPI ranks on this machine's loopback interface."""

import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path

_LOOPBACK = "lo0" if sys.platform == "darwin" else "lo"


def find_mpiexec() -> str | None:
    """The one that the mpich wheel puts beside Python."""
    return shutil.which("mpiexec", path=Path(sys.executable).parent)


def run_ranks(
    count: int, *arguments: str, seconds: float, environment: Mapping[str, str] | None = None
) -> subprocess.CompletedProcess:
    """Run `python *arguments` on `count` ranks. After `seconds` they are ended, and that fails."""
    command = [find_mpiexec(), "-launcher", "fork", "-hosts", "127.0.0.1", "-iface", _LOOPBACK]
    command += ["-n", str(count), sys.executable, *arguments]
    local = {"UCX_TLS": "self,sm", "FI_PROVIDER": "tcp", "FI_TCP_IFACE": _LOOPBACK}
    with subprocess.Popen(
        command,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        cwd=Path(__file__).parents[1],
        env={**os.environ, **local, **(environment or {})},
        text=True,
    ) as process:
        try:
            output = process.communicate(timeout=seconds)[0]
        except subprocess.TimeoutExpired:
            process.send_signal(signal.SIGTERM)  # which mpiexec passes on to its ranks
            output = f"{process.communicate(timeout=30)[0]}\nThe ranks hung for {seconds} s."
            return subprocess.CompletedProcess(command, 1, output)
    return subprocess.CompletedProcess(command, process.returncode, output)
