"""Digests of the source that compiled code depends on, so that an edit can never leave old code running."""

import hashlib
import inspect
import marshal
from pathlib import Path
from types import FunctionType
from typing import Any

PACKAGE = Path(__file__).parents[1]
# These read data or present results. Every other file counts, so that a new one is covered without being listed.
UNRELATED = ("batch", "builders", "cli", "data", "evidence", "io", "plots", "questions", "report", "results")


def of_package(root: Path = PACKAGE) -> str:
    digest = hashlib.sha256()
    for path in sorted(root.rglob("*.py")):
        if path.relative_to(root).parts[0] not in UNRELATED:
            digest.update(path.read_bytes())
    return digest.hexdigest()


# Taken on import, so that it describes the code in memory even if the files change later.
SOURCE = of_package()


def of_kernel(kernel: Any) -> str:
    """Covers the kernel, whatever it was made from, and every helper and constant in the package."""
    return hashlib.sha256(SOURCE.encode() + _describe(kernel)).hexdigest()


def _describe(value: Any) -> bytes:
    value = getattr(value, "py_func", value)
    if not isinstance(value, FunctionType):
        return repr(value).encode()
    enclosed = inspect.getclosurevars(value).nonlocals.values()
    return marshal.dumps(value.__code__, 0) + b"".join(_describe(item) for item in enclosed)
