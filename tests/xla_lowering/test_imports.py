"""The compiler's folders import in one direction, and its modules in no circle."""

import ast
import graphlib
from pathlib import Path

import xla_lowering

ROOT = Path(xla_lowering.__file__).parent
SHARED = {"errors", "families", "host", "program", "provenance", "streams"}
MAY_IMPORT = {
    "ir": set(),
    "frontend": {"ir"},
    "algebra": {"ir"},
    "recognise": {"ir", "algebra"},
    "loops": {"ir"},
    "collectives": {"ir"},
    "decompose": {"ir"},
    "reference": {"ir", "decompose"},
    "target": {"ir"},
    "codegen": {"ir", "target", "decompose"},
    "select": {"ir", "algebra", "target", "recognise", "decompose", "codegen"},
    "plan": {"ir", "target", "codegen", "select"},
    "report": {"ir", "target"},
}


def name_of(path):
    return ".".join(path.relative_to(ROOT.parent).with_suffix("").parts).removesuffix(".__init__")


MODULES = {name_of(path): path for path in ROOT.rglob("*.py")}
PLUGIN = {name_of(path): path for path in ROOT.with_name("jax_npu").rglob("*.py")}
PATHS = MODULES | PLUGIN


def imports_of(module):
    """Those inside functions too, and those that only a type checker follows."""
    for node in ast.walk(ast.parse(PATHS[module].read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            names = (f"{node.module}.{alias.name}" for alias in node.names)
            yield from (name if name in PATHS else node.module for name in names)


def folder_of(module):
    return module.partition(".")[2].partition(".")[0]


def test_folders_import_in_one_direction():
    assert set(map(folder_of, MODULES)) == {*MAY_IMPORT, *SHARED, "pipeline", ""}
    wrong = [
        (module, imported)
        for module in MODULES
        if (own := folder_of(module)) != "pipeline"
        for imported in imports_of(module)
        if imported in MODULES
        and folder_of(imported) not in {own, *SHARED, *MAY_IMPORT.get(own, {"ir"})}
    ]
    assert not wrong


def test_modules_import_in_no_circle():
    """A dry run must not load JAX early, so it imports late, and back."""
    modules = {module for module in PATHS if module != "jax_npu" and "dry_run" not in module}
    graph = {module: set(imports_of(module)) & modules for module in modules}
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) == len(modules)


def test_the_compiler_knows_nothing_of_the_plugin_and_hides_no_state():
    imported = {name.partition(".")[0] for module in MODULES for name in imports_of(module)}
    assert imported.isdisjoint({"jax_npu", "contextvars", "gc"})
