"""The source behind a user's parts: their modules, and every module of the user's own that those import."""

import ast
import site
import sys
import sysconfig
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from importlib.machinery import PathFinder
from importlib.metadata import distributions
from importlib.util import find_spec, resolve_name
from pathlib import Path
from symtable import SymbolTable, symtable

from gela_core.cache import digest
from gela_core.identity.digests import Inputs, file_digest
from gela_core.registry import script_name

_OUR_PACKAGES = {f"gela_{name}" for name in ("core", "sim_bridge", "envs", "agent", "training", "tools", "cli")}
_IMPORTERS = ("import_module", "__import__")


def code_digests(parts: Iterable[str]) -> Inputs:
    """Returns the digests of each module behind parts that are named as "my.module:NAME". Built-in parts have none.

    A module with no file, such as a notebook, has no digest. The running script also goes by a digest of just the
    statements that its parts use, since the rest of it is edited to resume a run.
    """
    used = _names_by_module(parts)
    found: Inputs = {}
    for module, path in own_sources(parts).items():
        found[module] = (file_digest(path),) if path else ()
        if path and module == script_name():
            found[module] += (digest(_statements_behind(used[module], path)),)
    return found


def own_sources(parts: Iterable[str]) -> dict[str, Path | None]:
    """Returns the file of each of those modules. Imports are read from the source, so those in functions count too."""
    named = [module for module in _names_by_module(parts) if not _is_given(module)]
    packages = {_package(module) for module in named}
    found = {module: _source_of(module) for module in named}
    waiting = list(named)
    while waiting:
        importer = waiting.pop()
        for module in _imported_by(importer, found[importer]):
            if module in found or _is_given(module):
                continue
            if (_package(module) in packages or not is_library(module)) and (path := _source_of(module)):
                found[module] = path
                waiting.append(module)
    return dict(sorted(found.items()))


def is_library(module: str) -> bool:
    """Tells whether a module was installed from an index, so that its user does not edit it."""
    path = _source_of(_package(module)) or _source_of(module)
    return path is not None and _is_installed(path) and _package(module) not in _installed_from_source()


def _names_by_module(parts: Iterable[str]) -> dict[str, set[str]]:
    names = defaultdict[str, set[str]](set)
    for part in parts:
        module, colon, name = part.partition("{")[0].partition(":")
        if colon:
            names[script_name() if module == "__main__" else module].add(name.partition(".")[0])
    return names


def _package(module: str) -> str:
    return module.partition(".")[0]


def _is_given(module: str) -> bool:
    """Tells whether it is Python's or ours. A script may have the name of one of Python's."""
    if module == script_name():
        return False
    return _package(module) in sys.stdlib_module_names or _package(module) in _OUR_PACKAGES


def _is_installed(path: Path) -> bool:
    libraries = {*site.getsitepackages(), site.getusersitepackages(), sysconfig.get_path("purelib")}
    return "site-packages" in path.parts or any(path.is_relative_to(folder) for folder in libraries)


@cache
def _installed_from_source() -> set[str]:
    """Returns the packages that pip built from a folder or a repository."""
    packages = set()
    for each in distributions():
        origin = each.read_text("direct_url.json") or ""
        if "dir_info" in origin or "vcs_info" in origin:
            packages |= {file.parts[0].removesuffix(".py") for file in each.files or ()}
    return packages


def _source_of(module: str) -> Path | None:
    """Finds a module's file without importing anything."""
    loaded = sys.modules.get("__main__" if module == script_name() else module)
    if loaded is not None:
        origin = vars(loaded).get("__file__")
    else:
        origin = None
        with suppress(ImportError, ValueError, KeyError):
            top, *inner = module.split(".")
            spec = find_spec(top)
            for name in inner:
                folders = spec and spec.submodule_search_locations
                spec = PathFinder.find_spec(name, list(folders)) if folders else None
            origin = spec and spec.origin
    return Path(origin) if origin and Path(origin).is_file() else None


def _imported_by(module: str, path: Path | None) -> Iterator[str]:
    """Yields each name that may be a module which it imports, with the packages above that and above itself."""
    package = module if path and path.stem == "__init__" else module.rpartition(".")[0]
    names = [package]
    for node in ast.walk(_parsed(path)):
        if isinstance(node, ast.Import):
            names += [each.name for each in node.names]
        elif isinstance(node, ast.ImportFrom):
            with suppress(ImportError):  # a relative import outside any package
                base = resolve_name("." * node.level + (node.module or ""), package)
                names += [f"{base}.{each.name}" for each in node.names]
        elif isinstance(node, ast.Call) and ast.unparse(node.func).endswith(_IMPORTERS):
            names += [str(each.value) for each in node.args[:1] if isinstance(each, ast.Constant)]
    for name in names:
        pieces = name.split(".")
        yield from (".".join(pieces[:count]) for count in range(1, len(pieces) + 1) if pieces[0])


def _parsed(path: Path | None) -> ast.Module:
    """Parses a module. A compiled or broken one has no statements, though its bytes still count."""
    if path and path.suffix == ".py":
        with suppress(SyntaxError, ValueError):
            return ast.parse(path.read_bytes())
    return ast.Module([], [])


def _statements_behind(names: set[str], script: Path) -> list[str]:
    """Returns the statements that define or change those names, or any name that such a statement mentions."""
    statements = list(_unnested(_parsed(script).body))
    reached = set(names)
    while True:
        kept = [each for each in statements if reached & _names_changed_by(each)]
        mentioned = {name for each in kept for name in _globals_in(symtable(ast.unparse(each), "", "exec"))}
        if mentioned <= reached:
            return list(map(ast.unparse, kept))
        reached |= mentioned


def _globals_in(scope: SymbolTable) -> Iterator[str]:
    """Yields the global names that a scope uses, leaving out its own parameters and variables."""
    yield from (each.get_name() for each in scope.get_symbols() if each.is_global() or scope.get_type() == "class")
    for inner in scope.get_children():
        yield from _globals_in(inner)


def _unnested(statements: list[ast.stmt]) -> Iterator[ast.stmt]:
    """Yields the statements, and those under `if __name__ == "__main__"`."""
    for each in statements:
        if isinstance(each, ast.If) and "__name__" in ast.unparse(each.test):
            yield from each.body
        else:
            yield each


def _names_changed_by(statement: ast.stmt) -> set[str]:
    if isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
        return {statement.name}
    names = set()
    for node in ast.walk(statement):
        if isinstance(node, ast.alias):
            names.add(_package(node.asname or node.name))
        elif isinstance(node, ast.FunctionDef | ast.ClassDef):
            names.add(node.name)
        elif isinstance(getattr(node, "ctx", None), ast.Store):
            names.add(_root_name(node))
        elif isinstance(node, ast.Expr) and isinstance(called := getattr(node.value, "func", None), ast.Attribute):
            names.add(_root_name(called))  # such as `SIZES.update(…)`
    return names


def _root_name(node: ast.AST) -> str:
    """Returns the `a` of `a.b[0]`."""
    while isinstance(node, ast.Attribute | ast.Subscript):
        node = node.value
    return getattr(node, "id", "")
