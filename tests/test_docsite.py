"""The site has every page, command and public name. `make docs` builds it, and checks its links."""

import ast
import importlib
import inspect
import re

import pytest

from softtwin.cli import main
from tests.test_docs import ROOT, every_command

griffe = pytest.importorskip("griffe", reason="it needs the [docs] extra")

from docsite import api, commands, repository  # noqa: E402
from docsite.units import Units  # noqa: E402


@pytest.fixture(scope="module")
def api_pages():
    return api.pages()[0]


def page_of(pages, module, name):
    """The page that a module's index links a name to."""
    (link,) = re.findall(rf"\[`{name}`\]\(\.\./(.*?)\)", pages[f"api/{module}/index.md"])
    return pages[f"api/{link}"]


def test_every_exported_name_has_a_page(api_pages):
    sources = [path for path in ROOT.glob("softtwin/**/*.py") if "\n__all__" in path.read_text("utf-8")]
    assert len(sources) > 5
    for path in sources:
        module = importlib.import_module(
            ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
        )
        for name in module.__all__:
            page, value = page_of(api_pages, module.__name__, name), getattr(module, name)
            if inspect.isclass(value) and value.__name__ == name:
                assert page.endswith(f"::: {value.__module__}.{name}")


def test_every_name_that_the_manual_imports_has_a_page(api_pages):
    manual = "".join((ROOT / page).read_text("utf-8") for page in repository.written())
    statements = [ast.parse(line).body[0] for line in re.findall(r"^from softtwin\S* import [\w, ]+$", manual, re.M)]
    assert len(statements) > 20
    for statement in statements:
        for alias in statement.names:
            assert "::: softtwin." in page_of(api_pages, statement.module, alias.name)


def test_a_result_has_a_page_beside_its_function(api_pages):
    assert "import" not in page_of(api_pages, "softtwin.lab.calibrate", "Calibrated")


def test_a_parameter_is_shown_with_its_unit():
    source = 'from typing import Annotated\nclass A:\n  a: Length = 1\n  b: Annotated[float, Unit("N*m", "N*mm")] = 1'
    with griffe.temporary_visited_module(source, extensions=griffe.load_extensions(Units())) as module:
        assert (module["A.a"].labels, module["A.b"].labels) == ({"in m"}, {"in N*m"})
        assert str(module["A.b"].annotation) == "float"


def test_every_page_is_in_the_navigation():
    listed = re.findall(r"[\w/-]+\.md", (ROOT / "docsite/site.yml").read_text("utf-8"))
    assert sorted(listed) == sorted([*repository.written().values(), "commands.md"])


def test_a_link_out_of_the_manual_leads_to_a_page_of_the_site():
    pages = repository.pages()
    assert "](source/examples/lqr.py.md)" in pages["control.md"]
    assert (ROOT / "examples/lqr.py").read_text("utf-8") in pages["source/examples/lqr.py.md"]
    assert "](docs/" not in pages["index.md"]


def test_the_reference_has_every_command_and_option():
    sections = re.split(r"\n#{3,4} ", commands.page())[1:]
    assert len(sections) == len(list(every_command()))
    (section,) = (each for each in sections if each.startswith("calibrate\n"))
    assert all(f"| `{each.opts[0]}" in section for each in main.commands["calibrate"].params if each.opts[0][0] == "-")
