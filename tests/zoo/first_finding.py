"""Times each faulty kernel of the zoo from its first case to its first finding, shrunk and confirmed."""

import argparse
import contextlib
import math
import multiprocessing
import os
import statistics
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial

from score import kind_of, target
from test_zoo import pairs

from verify.api import with_defaults
from verify.engine import examine
from verify.model.options import Options


class Enough(Exception):
    pass


def seconds_to_a_finding(patience, path):
    """Infinite if none came within `patience`."""
    began, found = None, False

    def show(progress):
        nonlocal began, found
        began, found = began or (progress.done and time.monotonic()), progress.findings
        if found or (began and time.monotonic() - began > patience):
            raise Enough

    with tempfile.TemporaryDirectory() as findings:
        os.environ["KERNEL_VERIFY_DIR"] = findings
        called = time.monotonic()
        with contextlib.suppress(Enough):
            found = examine(target(path, "faulty"), with_defaults(Options()), show).findings
        return time.monotonic() - (began or called) if found else math.inf


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--patience", type=float, default=10, help="seconds, after which a kernel counts as slowest")
    options = parser.parse_args()
    paths, times = pairs(), []
    with ProcessPoolExecutor(options.jobs, multiprocessing.get_context("spawn")) as pool:
        for path, seconds in zip(paths, pool.map(partial(seconds_to_a_finding, options.patience), paths), strict=True):
            times.append(seconds)
            print(f"{kind_of(path):<32}{seconds:6.1f} s", flush=True)
    print(f"median of {len(times)}: {statistics.median(times):.1f} s")


if __name__ == "__main__":
    main()
