import ast
import inspect
import textwrap

import pytest

from fleet_proto.python_source import PythonSource

SOURCE = '''\
"""A docstring.

def not_a_function():
"""
import os  # def nor_this():

class Outer:
    limit = 3

    @property
    def size(self):
        """Ends with a quote: \\""""
        # A comment.
        return len("""
at the margin""")

    @size.setter
    def size(self, value): self._size = value

    class Inner:
        async def wait(
    self,
        ):
            def nested():
                return 1 + \\
2
            return nested

if os.name:
    def generic[T](item: T) -> T:
        return item
'''


def test_functions_are_found_through_strings_continuations_and_newer_syntax():
    source = PythonSource(SOURCE)
    assert source.definitions == [
        ("Outer.size", 10, 15),
        ("Outer.size", 17, 18),
        ("Outer.Inner.wait", 21, 27),
        ("generic", 30, 31),
    ]
    assert source.code[""] == [5, 7, 8, 20, 29]
    assert source.code["Outer.size"] == [10, 11, 14, 15, 17, 18]


@pytest.mark.parametrize("module", [ast, inspect, textwrap])
def test_the_lines_are_those_that_ast_gives(module):
    def definitions(node, prefix=""):
        for child in ast.iter_child_nodes(node):
            if isinstance(child, ast.FunctionDef):
                first = min(each.lineno for each in (child, *child.decorator_list))
                yield prefix + child.name, first, child.end_lineno
            else:
                yield from definitions(child, f"{prefix}{child.name}." if isinstance(child, ast.ClassDef) else prefix)

    text = inspect.getsource(module)
    assert PythonSource(text).definitions == list(definitions(ast.parse(text)))
