"""Writes an API page for every public name, from its docstring.

A module is public if it has an `__all__`, if the manual names it, or if it is in `RELEASED`. Its public names are its
`__all__`, or else the classes and functions that it defines. So a new name needs no entry here. The classes that
public functions return get pages too.
"""

import re
from collections.abc import Iterable, Iterator

import griffe

from docsite import ROOT
from docsite.repository import written

RELEASED = (
    "agents.policy_export agents.policy_learning agents.spiral_models agents.vision agents.vision_health checks errors "
    "envs.sb3 hw.contract hw.drivers hw.virtual lab.calibrate lab.collect_bend lab.compare lab.excite lab.models "
    "lab.protocol_bend lab.run lab.train_policy lab.validate lab.view rig sim.bullet_urdf"
)
"""The modules that users' programs have imported since the first release."""
INTRODUCTION = """# API

Each class and function has a page, which is generated from its docstring. Start with [`softtwin`](softtwin/index.md),
which holds the main names. Values are SI, and pressures are gauge."""

Member = griffe.Object | griffe.Alias


def public_modules(package: griffe.Module) -> list[griffe.Module]:
    """Return the public modules, in the order of their paths."""
    manual = "".join((ROOT / page).read_text("utf-8") for page in written())
    modules, unseen = {}, [package]
    while unseen:
        module = unseen.pop()
        modules[module.path] = module
        unseen += [each for each in module.members.values() if not each.is_alias and each.is_module]
    paths = {f"softtwin.{name}" for name in RELEASED.split()} | {path for path in modules if modules[path].exports}
    for path in re.findall(r"\bsofttwin(?:\.\w+)+", manual):
        while path not in modules:
            path = path.rpartition(".")[0]
        paths.add(path)
    return [modules[path] for path in sorted(paths) if public_members(modules[path])]


def public_members(module: griffe.Module) -> dict[str, griffe.Object]:
    """Return a module's public objects by their names there."""
    if module.exports:
        return {name: _resolved(module[name]) for name in sorted(map(str, module.exports), key=str.lower)}
    defined = {name: each for name, each in module.members.items() if not each.is_alias and name[0] != "_"}
    return {name: each for name, each in defined.items() if each.is_class or each.is_function or _is_quantity(each)}


def pages() -> tuple[dict[str, str], list[object]]:
    """Return the Markdown of each page by its path, and the navigation.

    An object that several modules export has one page, under the most specific of them.
    """
    modules = public_modules(griffe.load("softtwin", search_paths=[ROOT]))
    members = {module.path: public_members(module) for module in modules}
    listed = {each.path for names in members.values() for each in names.values()}
    for names in members.values():
        names |= {each.name: each for each in _results(names.values()) if each.path not in listed}
    homes = {
        each.path: (path, f"{'classes/' * each.is_class}{name}.md")  # Some file systems ignore the case of a name.
        for path, names in members.items()
        for name, each in names.items()
    }
    overview = {f"[`{module.path}`]({module.path}/index.md)": module for module in modules}
    contents = {"api/index.md": f"{INTRODUCTION}\n\n{_table('Module', overview)}"}
    navigation = []
    for module in modules:
        index, rows, entries = f"api/{module.path}/index.md", {}, []
        for name, each in members[module.path].items():
            home, page = homes[each.path]
            rows[f"[`{name}`](../{home}/{page})"] = each
            if home == module.path:
                usage = f"```python\nfrom {home} import {name}\n```" * (each.path in listed)
                contents[f"api/{home}/{page}"] = f"# {name}\n\n{usage}\n\n::: {each.path}"
                entries.append({name: f"api/{home}/{page}"})
        description = module.docstring.value if module.docstring else ""
        contents[index] = f"# {module.path}\n\n{description}\n\n{_table('Name', rows)}"
        navigation.append({module.path.removeprefix("softtwin."): [index, *entries]})
    return contents, ["api/index.md", {"Modules": navigation}]


def _results(members: Iterable[griffe.Object]) -> Iterator[griffe.Object]:
    """Yield softtwin's classes that are named in the return types of these functions."""
    for member in members:
        if isinstance(member, griffe.Function) and isinstance(member.returns, griffe.Expr):
            for part in member.returns.iterate():
                if isinstance(part, griffe.ExprName) and part.canonical_path.startswith("softtwin."):
                    result = _resolved(member.modules_collection[part.canonical_path])
                    if result.is_class and result.name[0] != "_":
                        yield result


def _is_quantity(member: griffe.Object) -> bool:
    """Return whether this is a type with a unit, such as `Length`."""
    return isinstance(member, griffe.Attribute) and str(member.value).startswith("Annotated[")


def _resolved(member: Member) -> griffe.Object:
    return member.final_target if isinstance(member, griffe.Alias) else member


def _table(title: str, rows: dict[str, griffe.Object]) -> str:
    """Return a table of links, each beside the first sentence of its object's docstring."""
    lines = [f"| {title} | Summary |", "|---|---|"]
    for link, each in rows.items():
        opening = " ".join(each.docstring.value.split("\n\n")[0].split()) if each.docstring else ""
        summary = re.split(r"(?<=\.) (?=[A-Z`])", opening)[0].replace("|", r"\|")
        lines.append(f"| {link} | {summary} |")
    return "\n".join(lines)
