"""The key under which a kernel is cached on disk.

Numba notices a change only in a function's own file. Its helpers, the constants that it reads and the lane width are
compiled in too, so the key is a hash of every source file that the kernel's module imports, directly or through
others, and of the compiler's target.
"""

import functools
import hashlib
import re
import sys
from importlib.util import find_spec
from pathlib import Path

from softtwin.compiled.extension import WIDTH, describe_target

_HOME = Path(__file__).parents[1]
# A regular expression is far quicker than parsing the files. A false match in prose can only add a file to the key.
_IMPORT = re.compile(
    r"from[ \t]+(\.*)([\w.]*)[ \t]+import\b[ \t]*(\((?:#.*|[^)#])*\)|[\w \t,]*)|import[ \t]([\w \t,.]+)"
)
_TYPES_ONLY = re.compile(r"^if TYPE_CHECKING:\r?\n(?:[ \t].*\n|\r?\n)*", re.MULTILINE)
"""A block of imports that never run."""

compiled_packages = {"softtwin"}
"""The top-level packages that define kernels or helpers. Their sources count even if they are installed libraries."""


def cache_key(file: Path) -> str:
    """Return the key of the kernels in a source file."""
    # A user's files are read anew, because they may have been edited and reloaded.
    return (_key_once if _is_ours(file) else _key)(file)


def _key(file: Path) -> str:
    queue, reached, key = [file], {file}, hashlib.sha256(repr((WIDTH, describe_target())).encode())
    for each in queue:
        digest, imported = (_scan_once if _is_ours(each) else _scan)(each)
        key.update(digest)
        queue += [found for found in imported if found not in reached]
        reached.update(imported)
    return key.hexdigest()[:16]


@functools.cache
def _is_ours(file: Path) -> bool:
    return file.parts[: len(_HOME.parts)] == _HOME.parts


def _scan(file: Path) -> tuple[bytes, tuple[Path, ...]]:
    """Return a file's hash, and the source files that its import statements name."""
    source, ours = file.read_bytes(), _is_ours(file)
    modules: list[Path] = []
    text = _TYPES_ONLY.sub("", re.sub(r"\\\r?\n", " ", source.decode(errors="replace")))
    for dots, module, names, plain in _IMPORT.findall(text):
        for name in re.findall(r"[\w.]+", plain):  # `import a.b` also gives access to all that `a` holds.
            top, *parts = name.split(".")
            for root in _roots(top, ours):
                modules += [root.joinpath(*parts[:depth]) for depth in range(len(parts) + 1)]
        top, *parts = module.split(".")
        for root in [parent / top for parent in file.parents[len(dots) - 1 :][:1]] if dots else _roots(top, ours):
            modules.append(package := root.joinpath(*parts))
            if package.is_dir():  # The imported names may be submodules.
                modules += [package / name for name in re.findall(r"\w+", names)]
    files = dict.fromkeys(map(_source_once if ours else _source, modules))
    return hashlib.sha256(source).digest(), tuple(found for found in files if found)


def _source(module: Path) -> Path | None:
    """Return the source file of a module, given as a path with no suffix, or None if there is none."""
    return next((file for file in (module / "__init__.py", Path(f"{module}.py")) if file.is_file()), None)


_key_once, _scan_once, _source_once = functools.cache(_key), functools.cache(_scan), functools.cache(_source)


def _roots(top: str, ours: bool) -> list[Path]:
    """Return where a top-level module is, or nothing if it is a library whose source does not count."""
    if top == "softtwin":
        return [_HOME]
    if ours or not top or top in sys.stdlib_module_names:
        return []
    try:
        spec = find_spec(top)
    except ValueError:  # The module was made in memory.
        return []
    if spec is None:
        return []
    roots = [*map(Path, spec.submodule_search_locations or ())] or [Path(spec.origin or top).with_suffix("")]
    return [
        root for root in roots if top in compiled_packages or not {"site-packages", "dist-packages"} & {*root.parts}
    ]
