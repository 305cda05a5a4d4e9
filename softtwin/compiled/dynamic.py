"""Blocks whose arrays get their sizes at run time, so that one compilation serves robots of every size.

`block` makes the sizes part of a type, which unrolls small loops but compiles once for each layout.
"""

import functools
from collections.abc import Callable
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from softtwin.compiled import extension
from softtwin.compiled.batch import Batch
from softtwin.compiled.extension import INTERPRETED, WIDTH
from softtwin.compiled.jit import compiled_as
from softtwin.compiled.lanes import AnyRecord, Blocks, DynamicBlocks
from softtwin.compiled.memory import block
from softtwin.compiled.pipeline import PerThread, run_blocks


def dynamic(batch: Batch) -> Any:
    """Return the `DynamicBlocks` that a kernel takes in place of `batch.blocks`. All fields must be floats."""
    blocks = batch.blocks
    if INTERPRETED:
        return blocks
    return blocks.view(np.float64).reshape(len(blocks), blocks.itemsize // 8), _shapes(blocks.dtype)


@compiled_as(extension.dynamic_block)
def dynamic_block(blocks: DynamicBlocks[AnyRecord], index: int) -> AnyRecord:
    """Open block `index` of `dynamic(batch)`, as a record whose fields are lanes."""
    return block(cast(Blocks[AnyRecord], blocks), index)


def run_with_workspace(
    function: Callable[..., int], workspace: np.dtype, size: int, seconds_each: float, *arguments: Any
) -> int:
    """Call `run_blocks` on a kernel whose third argument is a workspace: one dynamic block of this layout."""
    return run_blocks(function, size, seconds_each, workspace_of(workspace), *arguments)


def workspace_of(layout: np.dtype) -> PerThread:
    """Return the argument that gives each thread a workspace: one dynamic block of this layout."""
    return PerThread(functools.partial(_workspace, layout))


def _workspace(layout: np.dtype) -> Any:
    return dynamic(Batch(layout, 1))


@functools.cache
def _shapes(fields: Any) -> NDArray[Any]:
    """Return one record that holds, for each field, its offset in lanes and then its shape."""
    shapes = {name: (offset // (8 * WIDTH), *kind.shape[:-1]) for name, (kind, offset) in fields.fields.items()}
    return np.array([tuple(shapes.values())], [(name, np.intp, (len(shape),)) for name, shape in shapes.items()])
