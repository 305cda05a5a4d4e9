"""The tools that kernels are written with: Numba, and a number type that holds several robots at once."""

from softtwin.compiled.batch import Batch
from softtwin.compiled.extension import WIDTH
from softtwin.compiled.jit import by_field, expanded, inlined, kernel, on_arrays, subroutine
from softtwin.compiled.lanes import (
    Blocks,
    Constants,
    DynamicBlocks,
    Flags,
    Lanes,
    Lanes1D,
    Lanes2D,
    Lanes3D,
    Real,
    Record,
    Table,
    Words,
)
from softtwin.compiled.maths import (
    any_lane,
    clip,
    decay,
    floor,
    lane_sum,
    maximum,
    minimum,
    nearest,
    sincos,
    sqrt,
    where,
)
from softtwin.compiled.memory import block, load, scratch, store
from softtwin.compiled.pipeline import run_blocks

__all__ = [
    "WIDTH",
    "Batch",
    "Blocks",
    "Constants",
    "DynamicBlocks",
    "Flags",
    "Lanes",
    "Lanes1D",
    "Lanes2D",
    "Lanes3D",
    "Real",
    "Record",
    "Table",
    "Words",
    "any_lane",
    "block",
    "by_field",
    "clip",
    "decay",
    "expanded",
    "floor",
    "inlined",
    "kernel",
    "lane_sum",
    "load",
    "maximum",
    "minimum",
    "nearest",
    "on_arrays",
    "run_blocks",
    "scratch",
    "sincos",
    "sqrt",
    "store",
    "subroutine",
    "where",
]
