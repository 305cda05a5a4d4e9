"""A Griffe extension that shows a parameter as its plain type and its unit, in place of its `Annotated` type."""

import ast
import re
from typing import Any

import griffe

from softtwin import parameters
from softtwin.units import Unit


class Units(griffe.Extension):
    """Labels each attribute with its SI unit."""

    def on_attribute_instance(self, *, node: Any, attr: griffe.Attribute, **_: Any) -> None:
        """Simplify one attribute's annotation."""
        attr.labels -= {"class-attribute", "instance-attribute", "module-attribute"}
        if not isinstance(node, ast.AnnAssign):
            return
        if isinstance(attr.annotation, griffe.ExprSubscript) and attr.annotation.canonical_name == "Annotated":
            attr.annotation = attr.annotation.slice.elements[0]
        source = ast.unparse(node.annotation)
        aliases = (getattr(parameters, name, None) for name in re.findall(r"\w+", source))
        units = [each.si for alias in aliases for each in getattr(alias, "__metadata__", ()) if isinstance(each, Unit)]
        attr.labels |= {f"in {unit}" for unit in [*re.findall(r"Unit\('([^']+)'", source), *units][:1]}
