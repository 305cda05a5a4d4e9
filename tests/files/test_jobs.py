"""Every job that can be given both an input and an output protects the input, and pictures are never cut short."""

import ast
import importlib
import inspect
from pathlib import Path

import numpy as np
import pytest

import softtwin.lab
from softtwin.data.readers.images import write_image
from softtwin.errors import FileError, MissingExtraError
from softtwin.files.inputs import OUTPUTS

NO_INPUT_FILE = {"check_import", "summary", "write_samples", "write_template", "demo", "reproduce"}
"""These take no file to read, or are steps of a job that is protected as a whole."""


def jobs():
    """The public functions of `lab` that take `out` and `overwrite`."""
    root = Path(softtwin.lab.__file__).parent
    for file in sorted(root.rglob("*.py")):
        for node in ast.parse(file.read_text("utf-8")).body:
            if isinstance(node, ast.FunctionDef) and node.name[0] != "_" and node.name not in NO_INPUT_FILE:
                names = {each.arg for each in (*node.args.args, *node.args.kwonlyargs)}
                if names >= {"out", "overwrite"}:
                    yield ".".join(["softtwin.lab", *file.relative_to(root).with_suffix("").parts]), node.name


@pytest.mark.parametrize(("module", "name"), list(jobs()))
def test_a_job_refuses_to_write_over_any_of_its_arguments(module, name, tmp_path):
    try:
        job = getattr(importlib.import_module(module), name)
    except MissingExtraError as error:
        pytest.skip(str(error))
    (file := tmp_path / "input").write_text("raw")
    parameters = inspect.signature(job).parameters
    required = {each.name: None for each in parameters.values() if each.default is each.empty}
    for source in parameters.keys() - {*OUTPUTS, "overwrite"}:
        with pytest.raises(FileError, match="is an input"):
            job(**required | {source: file, "out": file, "overwrite": True})


@pytest.mark.parametrize("name", ["a.jpg", "a.bmp", "a.png", "a.tif"])
def test_a_picture_that_does_not_fit_is_an_error(name, tmp_path):
    resource = pytest.importorskip("resource")
    image = np.random.default_rng(0).integers(256, size=(100, 100, 3), dtype=np.uint8)
    write_image(tmp_path / name, image)
    older, limits = (tmp_path / name).read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2000, limits[1]))
    try:
        with pytest.raises(FileError, match=f"cannot write .*{name}"):
            write_image(tmp_path / name, image, overwrite=True)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [older]
