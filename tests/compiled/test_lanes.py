import copy
import pickle

import numpy as np
import pytest
from scipy import stats

from softtwin.compiled import (
    WIDTH,
    Batch,
    Lanes,
    Lanes1D,
    Lanes2D,
    Record,
    Words,
    block,
    jit,
    run_blocks,
    scratch,
    sincos,
)
from softtwin.compiled.linear import factorise, solve
from softtwin.compiled.random import draw, noise, seeds_for, stream, uniform


class Exercise(Record):
    x = sine = cosine = sample = Lanes()
    generator = Words()
    matrix = Lanes2D("size", "size")
    vector = Lanes1D("size")


class Point(Record):
    x = Lanes()
    vector = Lanes1D(3)


FIELDS = Exercise.layout(size=4)


@jit.kernel
def exercise(start, stop, blocks):
    for index in range(start, stop):
        record = block(blocks, index)
        record.sine, record.cosine = sincos(record.x)
        record.generator, record.sample = noise(record.generator)
        factorise(record.matrix, scratch(record.vector), 0.0)
        solve(record.matrix, record.vector)
    return 0


def test_lanes_agree_with_numpy():
    random, size = np.random.default_rng(0), 1003
    x, roots, vectors = random.uniform(-50, 50, size), random.normal(size=(size, 4, 9)), random.normal(size=(size, 4))
    matrices, keys = roots @ roots.swapaxes(1, 2), stream(seeds_for(0, size), "test")
    batch = Batch(FIELDS, size)
    batch.write(x=x, matrix=matrices, vector=vectors, generator=keys)
    run_blocks(exercise, size, 1.0, batch.blocks)
    np.testing.assert_allclose([batch["sine"], batch["cosine"]], [np.sin(x), np.cos(x)], atol=1e-12)
    np.testing.assert_allclose(batch["vector"], np.linalg.solve(matrices, vectors[..., None])[..., 0], atol=1e-11)
    np.testing.assert_allclose(batch["sample"], noise(keys)[1], atol=1e-14)


def test_compiled_draws_are_numpys():
    seeds = seeds_for(2**63 + 5, 1003)
    expected = uniform(stream(seeds, "a")[:, None], np.arange(3))
    np.testing.assert_array_equal(draw(seeds, "a", count=3), expected)
    np.testing.assert_array_equal(draw(seeds[::2], "a"), expected[::2, 0])


def test_random_numbers_have_their_distributions_and_are_independent():
    seeds = seeds_for(0, 200_000)
    state, first = noise(stream(seeds, "a"))
    columns = np.vstack(
        [draw(seeds, "a", count=2).T, draw(seeds, "b"), np.roll(draw(seeds, "b"), 1), first, noise(state)[1]]
    )
    assert abs(np.corrcoef(columns) - np.eye(6)).max() < 0.01
    assert stats.kstest(columns[0], "uniform").pvalue > 0.01
    assert (first.mean(), first.std()) == pytest.approx((0, 1), abs=0.01)
    assert stats.kstest(first, "norm").statistic < 0.015


@pytest.mark.parametrize("robots", [[0], [2, 9, 10], [8, 9, 10], list(range(8)), list(range(11))])
def test_insert_changes_only_its_robots(robots):
    batch, other = Batch(FIELDS, 11), Batch(FIELDS, len(robots))
    batch.write(x=np.arange(11))
    other.write(x=-1.0 - np.arange(len(robots)))
    batch.insert(np.array(robots), other)
    expected = np.arange(11.0)
    expected[robots] = other["x"]
    np.testing.assert_array_equal(batch.blocks["x"].ravel(), np.pad(expected, (0, -11 % WIDTH), "edge"))


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda batch: pickle.loads(pickle.dumps(batch))])
def test_a_copy_is_aligned_for_the_kernels(clone):
    batch = Batch(FIELDS, 3)
    batch.write(x=[1, 2, 3])
    copies = [clone(batch) for _ in range(8)]
    assert all(each.blocks.ctypes.data % (8 * WIDTH) == 0 and each["x"].tolist() == [1, 2, 3] for each in copies)


@pytest.mark.parametrize("size", [3, WIDTH, 11])
def test_columns_are_the_fields_side_by_side(size):
    batch, columns = Batch(Point.layout(), size), np.array([0, 2])
    rows = np.arange(2.0 * size).reshape(size, 2)
    batch.write_columns(columns, rows)
    np.testing.assert_array_equal(np.column_stack([batch["x"], batch["vector"][:, 1]]), rows)
    np.testing.assert_array_equal(batch.read_columns(columns), rows)
    batch.write_columns(columns, np.array([5.0, 7.0]))
    assert batch["vector"].tolist() == [[0, 7, 0]] * size
