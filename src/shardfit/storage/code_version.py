"""Hashes the code that a step runs: its module, and all of shardfit that it imports."""

import ast
import hashlib
import os
import threading
from collections.abc import Iterator
from functools import cache
from importlib.metadata import version
from pathlib import Path

import shardfit
from shardfit.native import library_path

# The libraries that can change a result, by the name they are imported under.
_LIBRARIES = {
    "jax": "jax",
    "numpy": "numpy",
    "onnx": "onnx",
    "onnxruntime": "onnxruntime",
    "openpyxl": "openpyxl",
    "optax": "optax",
    "pyarrow": "pyarrow",
    "scipy": "scipy",
    "sklearn": "scikit-learn",
}
_BLOCKS = "body", "orelse", "finalbody", "handlers", "cases"  # all that can hold a statement
_parsing = threading.Lock()  # Python 3.11 can fail if two threads parse at once


@cache
def code_version(*modules: str) -> str:
    reached, waiting = set(), list(modules)
    while waiting:
        if (name := waiting.pop()) not in reached:
            reached.add(name)
            waiting += _imports(name)

    digest = hashlib.sha256()
    for name in sorted(reached):
        digest.update(f"{name} {_version(name)}".encode())
        digest.update(_source(name))
    if "shardfit.native" in reached and (kernels := library_path()):
        digest.update(kernels.read_bytes())
    return digest.hexdigest()[:16]


@cache
def _version(module: str) -> str:
    return version(_LIBRARIES[module]) if module in _LIBRARIES else ""


@cache
def _source(module: str) -> bytes:
    """Empty for anything that is not a module of shardfit."""
    package, *parts = module.split(".")
    # A name is compared as it is spelt, even on a file system that ignores case.
    for root in shardfit.__path__ if package == "shardfit" and module.islower() else ():
        base = os.path.join(root, *parts)
        for path in (os.path.join(base, "__init__.py"), f"{base}.py"):
            if os.path.isfile(path):
                return Path(path).read_bytes()
    return b""


@cache
def _imports(module: str) -> list[str]:
    with _parsing:
        names = list(_imported_names(ast.parse(_source(module))))
    libraries = {name.partition(".")[0] for name in names} & _LIBRARIES.keys()
    return [*libraries, *(name for name in names if _source(name))]


def _imported_names(node: ast.AST) -> Iterator[str]:
    match node:
        case ast.If(test=ast.Name(id="TYPE_CHECKING")):
            return
        case ast.Import(names=names):
            yield from (alias.name for alias in names)
        case ast.ImportFrom(module=str(module), names=names):
            yield module
            yield from (f"{module}.{alias.name}" for alias in names)
    for block in _BLOCKS:
        for child in getattr(node, block, ()):
            yield from _imported_names(child)
