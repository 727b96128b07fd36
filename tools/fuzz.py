"""Long runs of the random programs that the tests sample, each judged by NumPy.

    python tools/fuzz.py --seconds 600
    LUMIGRAD_CPU=haswell python tools/fuzz.py rows --first 1200 --count 1 --shrink

The families are in tests/native/graphs.py and networks.py, and tests/numpy_api/programs.py.
"""

import argparse
import faulthandler
import functools
import os
import sys
import tempfile
import time
import traceback
from collections import Counter
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from tests.native import graphs, harness, networks, shrinking
from tests.numpy_api import programs

FAMILIES = [*graphs.GENERATORS, "networks", "numpy"]
MOST_FAILURES = 10


def passes(family, seed, shrink):
    case = None
    try:
        if family == "numpy":
            programs.check(seed)
        else:
            case = (
                networks.generate(seed) if family == "networks" else graphs.generate(seed, family)
            )
            case.general = seed % 2 == 0
            harness.check(case)
    except Exception as error:
        place = traceback.extract_tb(error.__traceback__)[-1]
        message = " ".join(str(error).split())[:200]
        print(f"{family} {seed}: {type(error).__name__} in {place.name}: {message}", flush=True)
        if shrink and case:
            case = shrinking.shrink(case)
            print(f"{case.graph}\nupdates={case.updates}, repeat={case.repeat}", flush=True)
            traceback.print_exception(shrinking.failure_of(case), limit=-4, chain=False)
        return False
    return True


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("families", nargs="*", default=FAMILIES, help=f"any of {', '.join(FAMILIES)}")
    add("--first", type=int, default=1000, help="the first seed")
    add("--count", type=int, default=10**9, help="the most seeds of each family")
    add("--seconds", type=float, default=60, help="CPU time, shared equally by the families")
    add("--shrink", action="store_true", help="reduce and print each failing graph")
    add("--verbose", action="store_true", help="print each seed first, to find one that crashes")
    options = parser.parse_args()
    if unknown := set(options.families) - set(FAMILIES):
        parser.error(f"no family is called {', '.join(unknown)}")
    faulthandler.enable()
    announce = functools.partial(print, flush=True) if options.verbose else lambda *_: None
    ran, failed = Counter(), Counter()
    for family in options.families:
        end = time.process_time() + options.seconds / len(options.families)
        while ran[family] < options.count and time.process_time() < end:
            announce(family, seed := options.first + ran[family])
            failed[family] += not passes(family, seed, options.shrink)
            ran[family] += 1
            if failed[family] == MOST_FAILURES:
                break
        print(f"{family}: {ran[family]} programs ran, {failed[family]} failed")
    return 1 if failed.total() else 0


if __name__ == "__main__":
    # Code that is never needed again would push the user's own out of the cache.
    with tempfile.TemporaryDirectory() as os.environ["LUMIGRAD_CACHE_DIR"]:
        sys.exit(main())
