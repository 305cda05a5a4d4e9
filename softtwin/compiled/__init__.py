"""What the compiled physics is written with: Numba, and a number type that holds several robots at once."""

from softtwin.compiled.batch import Batch, layout, run_blocks
from softtwin.compiled.jit import expanded, inlined, kernel, subroutine
from softtwin.compiled.lanes import WIDTH, Lanes, Record
from softtwin.compiled.maths import any_lane, clip, floor, lane_sum, maximum, minimum, nearest, sincos, sqrt, where
from softtwin.compiled.memory import block, load, scratch, store

__all__ = [
    "WIDTH",
    "Batch",
    "Lanes",
    "Record",
    "any_lane",
    "block",
    "clip",
    "expanded",
    "floor",
    "inlined",
    "kernel",
    "lane_sum",
    "layout",
    "load",
    "maximum",
    "minimum",
    "nearest",
    "run_blocks",
    "scratch",
    "sincos",
    "sqrt",
    "store",
    "subroutine",
    "where",
]
