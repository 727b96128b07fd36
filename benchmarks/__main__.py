"""The command line of the benchmarks."""

import argparse
import compileall
import importlib.metadata
import json
import os
import platform
import re
import sys
import time
from pathlib import Path

from . import devices, report
from .harness import Failure, Settings
from .suites import SUITES
from .worker import CLOCK_VARIABLE
from .workloads import WORKLOADS

LIBRARIES = ("lumigrad", "torch", "jax")


def _parse(arguments: list[str] | None) -> argparse.Namespace:
    commands = {name: suite.__doc__ for name, suite in SUITES.items()}
    commands |= {"all": "Every suite", "report": "Print the tables of all stored results"}
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        epilog="commands:\n" + "\n".join(f"  {name:10} {text}" for name, text in commands.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("commands", nargs="*", default=["steps"], help="see below; the default is steps")
    add("--workloads", nargs="+", choices=WORKLOADS, metavar="NAME", help="of: %(choices)s")
    add("--libraries", nargs="+", choices=LIBRARIES, default=LIBRARIES)
    add("--cores", nargs="+", type=int, default=[1, 2], help="each peer gets its best of these")
    add("--rounds", type=int, default=7)
    add("--seconds", type=float, default=0.1, help="the length of one round")
    add("--torch-compile", action="store_true", help="adds up to a minute for each workload")
    add("--cpu-time", action="store_true", help="for a busy machine, with --cores 1")
    add("--device", default="cpu", help="as for lg.device, such as cuda or xla")
    add("--results", type=Path, help="updated by suite; by default build/benchmarks.json")
    add("--chart", type=Path, help="draw the results of steps into this PNG or SVG file")
    options = parser.parse_args(arguments)
    if unknown := set(options.commands) - set(commands):
        parser.error(f"unknown command {', '.join(unknown)}; choose from {', '.join(commands)}")
    if min(*options.cores, options.rounds, options.seconds) <= 0:
        parser.error("--cores, --rounds and --seconds must be positive")
    os.environ[devices.VARIABLE] = options.device  # which the workers inherit
    os.environ[CLOCK_VARIABLE] = "process_time" if options.cpu_time else "perf_counter"
    options.libraries = list(filter(devices.supports, options.libraries))
    suffix = "" if options.device == "cpu" else f"-{options.device.replace(':', '-')}"
    if suffix and not set(options.commands) <= {*devices.SUITES, "report"}:
        parser.error(f"with --device, choose from {', '.join(devices.SUITES)} and report")
    options.results = options.results or Path(f"build/benchmarks{suffix}.json")
    return options


def _machine(libraries: list[str]) -> str:
    details = Path("/proc/cpuinfo")
    name = re.search(r"model name\s*: (.*)", details.read_text()) if details.exists() else None
    versions = [f"{name} {importlib.metadata.version(name)}" for name in ("numpy", *libraries)]
    processor = name[1] if name else platform.processor()
    if devices.name() != "cpu":
        processor += f"; on {devices.name()}"
    return f"{processor}; Python {platform.python_version()}; {', '.join(versions)}"


def _measure(suite: str, settings: Settings) -> dict:
    """A row that fails is noted, and does not cost the others."""
    result = {"machine": _machine(settings.libraries), "rows": {}, "failed": {}}
    for name, measure in SUITES[suite](settings):
        start = time.perf_counter()
        try:
            result["rows"][name] = measure()
        except Failure as failure:
            result["failed"][name] = str(failure)
        outcome = result["failed"].get(name) or f"measured in {time.perf_counter() - start:.0f} s"
        print(f"{suite}, {name}: {outcome}", file=sys.stderr)
    return result


def main(arguments: list[str] | None = None) -> int:
    options = _parse(arguments)
    # An installed package has its bytecode, as the peers do. A checkout may not have it yet.
    compileall.compile_dir(Path(__file__).parents[1] / "src", quiet=1)
    settings = Settings(**{name: getattr(options, name) for name in Settings.__annotations__})
    results = json.loads(options.results.read_text()) if options.results.exists() else {}
    suites = [name for name in SUITES if name in options.commands or "all" in options.commands]
    for suite in suites:
        results[suite] = _measure(suite, settings)
        options.results.parent.mkdir(parents=True, exist_ok=True)
        options.results.write_text(json.dumps(results, indent=1) + "\n")
        print(report.table(results, suite), flush=True)
    if "report" in options.commands:
        print(report.markdown(results) or f"{options.results} has no results yet")
    if options.chart:
        if "steps" not in results:
            sys.exit("--chart needs the results of steps: run that first")
        report.draw_chart(results, options.chart)
    return int(any(results[suite]["failed"] for suite in suites))


if __name__ == "__main__":
    sys.exit(main())
