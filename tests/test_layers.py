"""Imports run as the table in docs/architecture.md says."""

import ast
import graphlib
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PACKAGE = ROOT / "deformer"
FILES = sorted(path.relative_to(PACKAGE).as_posix() for path in PACKAGE.rglob("*.py"))
TABLE = re.search(r"\| Files \| Job \|\n.*\n((?:\|.*\n)+)", (ROOT / "docs/architecture.md").read_text())[1]
ROWS = {
    name: row
    for row, line in enumerate(TABLE.splitlines())
    for name in re.findall("`(.+?)`", line.split("|")[1])
}


def entry(file):
    return re.sub("/.*", "/", file)


def modules(node, for_types):
    """All that is imported under this node, inside functions too."""
    if isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        assert not node.level, "imports are absolute"
        yield from (f"{node.module}.{alias.name}" for alias in node.names)
    elif for_types or not (isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"):
        for child in ast.iter_child_nodes(node):
            yield from modules(child, for_types)


def imports(file, for_types=True):
    """The package's own files by their paths, and other packages by their names."""
    found = set()
    for module in modules(ast.parse((PACKAGE / file).read_text()), for_types):
        top, *parts = module.split(".")
        stems = ["/".join(parts[:length]) for length in range(len(parts), -1, -1)]
        paths = (path.lstrip("/") for stem in stems for path in (f"{stem}.py", f"{stem}/__init__.py"))
        found.add(next(path for path in paths if path in FILES) if top == "deformer" else top)
    return found


@pytest.fixture(scope="module")
def graph():
    return {file: imports(file) for file in FILES}


def test_the_table_lists_each_file():
    assert set(ROWS) == set(map(entry, FILES))


def test_imports_run_downwards(graph):
    pairs = [(file, other) for file in FILES for other in graph[file] if other in FILES]
    assert not [(file, other) for file, other in pairs if ROWS[entry(other)] < ROWS[entry(file)]]


def test_only_the_command_imports_the_companions(graph):
    users = {entry(file) for file in FILES if "companions/" in map(entry, graph[file])}
    assert users - {"companions/"} == {"cli.py"}


def test_the_lowest_rows_need_no_torch(graph):
    assert not [file for file in FILES if ROWS[entry(file)] >= ROWS["settings.py"] and "torch" in graph[file]]


def test_no_import_runs_in_a_circle():
    graphlib.TopologicalSorter({file: imports(file, for_types=False) - {file} for file in FILES}).prepare()


def test_type_checkers_see_each_public_name():
    import deformer

    tree = ast.parse((PACKAGE / "__init__.py").read_text())
    listed = {f"deformer.{module}.{name}" for name, module in deformer._MODULES.items()}
    assert set(modules(tree, for_types=True)) - set(modules(tree, for_types=False)) == listed
