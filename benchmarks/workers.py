"""Two single-threaded workers against one on data generation, with their start-up and the writing of shards."""

import filecmp
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

from benchmarks.timing import Row, print_rows
from softtwin.lab.collect_bend import collect_bend
from softtwin.lab.protocol_bend import Protocol
from softtwin.robots.arm.collect import collect


def bend(out, samples, workers):
    collect_bend(out, Protocol(samples=samples), workers=workers)


def rows(share):
    for robot, job, samples in (("arm", partial(collect, randomize=True), 69_000), ("bend", bend, 4_500)):
        samples, seconds = round(share * samples), {}
        with tempfile.TemporaryDirectory() as folder:
            job(Path(folder, "warm.h5"), 9, workers=1)
            for workers in (1, 2):
                start = time.perf_counter()
                job(Path(folder, f"{workers}.h5"), samples, workers=workers)
                seconds[workers] = time.perf_counter() - start
            if not filecmp.cmp(Path(folder, "1.h5"), Path(folder, "2.h5"), shallow=False):
                raise AssertionError(f"two workers gave other {robot} data than one")
        work = f"`collect {robot}`, {samples:,} samples"
        yield Row(work, "on two workers", seconds[2], "one", seconds[1], 1.8, "identical files")


def main(share=1.0):
    print_rows(rows(share))


if __name__ == "__main__":
    main(*map(float, sys.argv[1:]))
