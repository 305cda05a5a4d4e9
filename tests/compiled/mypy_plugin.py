"""A mypy plug-in that refuses a comparison of lanes as a condition, which mypy's `truthy-bool` check passes over."""

import ast
import functools
from pathlib import Path

from mypy.errorcodes import TRUTHY_BOOL
from mypy.plugin import Plugin

COMPARISONS = {f"softtwin.compiled.lanes.Lanes.__{name}__" for name in ("lt", "le", "gt", "ge", "eq")}


class LanesPlugin(Plugin):
    def get_method_hook(self, fullname):
        return refuse_condition if fullname in COMPARISONS else None


def refuse_condition(call):
    if (call.context.line, call.context.column) in conditions(call.api.path):
        call.api.fail("Lanes have no single truth value: use where or any_lane", call.context, code=TRUTHY_BOOL)
    return call.default_return_type


@functools.cache
def conditions(path):
    """Return the line and column of each comparison in a file whose truth value is taken."""
    tested = []
    for node in ast.walk(ast.parse(Path(path).read_bytes())):
        if isinstance(node, ast.If | ast.IfExp | ast.While | ast.Assert):
            tested.append(node.test)
        elif isinstance(node, ast.BoolOp):
            tested += node.values
        elif isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
            tested.append(node.operand)
    return {(node.lineno, node.col_offset) for node in tested if isinstance(node, ast.Compare)}


def plugin(version):
    return LanesPlugin
