"""The package's imports run one way, wherever in a file they stand."""

import ast
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

from sb3_silfd.utils.algorithms import ALGORITHM_MODULES

PACKAGE = Path(__file__).resolve().parents[1] / "sb3_silfd"
ALGORITHMS = {module.split(".")[1] for module in ALGORITHM_MODULES.values()}
#: Each part may import itself and those of earlier layers. ``__init__`` is the root package.
LAYERS = [
    {"utils"},
    {"data"},
    {"acting"},
    {"demonstrations"},
    {"replay", "envs"},
    {"common"},
    ALGORITHMS,
    {"__init__"},
    {"zoo"},
    {"__main__"},
]
RANKS = {part: rank for rank, layer in enumerate(LAYERS) for part in layer}
FILES = {".".join(path.relative_to(PACKAGE).with_suffix("").parts): path for path in PACKAGE.rglob("*.py")}


def file_of(name):
    """The file that an absolute name is, or is defined in."""
    parts = name.split(".")[1:]
    for length in range(len(parts), -1, -1):
        for candidate in (parts[:length], [*parts[:length], "__init__"]):
            if ".".join(candidate) in FILES:
                return ".".join(candidate)


def imports(node):
    """The package's files that are imported at run time, in functions too."""
    if isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING":
        return set()
    if not isinstance(node, ast.Import | ast.ImportFrom):
        return set().union(*map(imports, ast.iter_child_nodes(node)))
    assert not getattr(node, "level", 0), "Imports are absolute"
    names = [f"{node.module}.{alias.name}" if isinstance(node, ast.ImportFrom) else alias.name for alias in node.names]
    return {file_of(name) for name in names if name.split(".")[0] == PACKAGE.name}


@pytest.fixture(scope="module")
def graph():
    return {name: imports(ast.parse(path.read_bytes())) for name, path in FILES.items()}


def test_imports_are_found_wherever_they_stand():
    source = "import sb3_silfd\ndef late():\n    from sb3_silfd.zoo import cli\n    from sb3_silfd.bc import BC"
    assert imports(ast.parse(source)) == {"__init__", "zoo.cli", "bc.__init__"}


def test_a_part_imports_only_from_the_layers_beneath_it(graph):
    def is_allowed(importer, imported):
        importer, imported = importer.split(".")[0], imported.split(".")[0]
        return importer == imported or (
            RANKS[imported] < RANKS[importer] and (imported != "envs" or importer in ("__init__", "zoo"))
        )

    assert [
        f"{name} imports {other}" for name, others in graph.items() for other in others if not is_allowed(name, other)
    ] == []


def test_no_files_import_each_other(graph):
    assert set(TopologicalSorter(graph).static_order()) == set(FILES)  # A cycle raises, and is named
