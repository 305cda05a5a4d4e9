"""`python -m benchmarks` rewrites docs/speed.md.

With names, as in `python -m benchmarks statics`, it prints those. With `page` before them, it rewrites their sections.
"""

import importlib
import os
import sys

for variable in ("NUMBA_NUM_THREADS", "OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS"):
    os.environ[variable] = "1"

if __name__ == "__main__":
    first, *others = names = sys.argv[1:] or ["page"]
    if first == "page":
        importlib.import_module("benchmarks.page").main(*others)
    else:
        for name in names:
            importlib.import_module(f"benchmarks.{name}").main()
