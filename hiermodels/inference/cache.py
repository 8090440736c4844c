"""Compiled graphs, kept in memory and on disk, one for each graph structure."""

import contextlib
import functools
import gc
import hashlib
import os
import sys
import threading
from collections.abc import Hashable, Iterator, Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import platformdirs

from hiermodels import __version__
from hiermodels.engines.base import Integrator
from hiermodels.errors import DataError, warn
from hiermodels.graphs import fingerprint, settings
from hiermodels.inference import native
from hiermodels.inference.backend import PublicCode
from hiermodels.io import writing
from hiermodels.maths import warp
from hiermodels.progress import Progress

LIBRARIES = ("pymc", "pytensor", "numba", "llvmlite", "numpy", "nutpie")

# None marks a structure whose stored code did not work.
_loaded: dict[Hashable, native.Code | None] = {}
_public: dict[Hashable, PublicCode] = {}
_lock = threading.Lock()


def folder() -> Path:
    return Path(os.environ.get("HIERMODELS_CACHE") or platformdirs.user_cache_dir("hiermodels"))


@functools.cache
def _environment() -> bytes:
    versions = [version(name) for name in LIBRARIES]
    return repr((__version__, sys.version, native.machine(), versions, fingerprint.SOURCE)).encode()


def _read(path: Path) -> bytes | None:
    """The stored code, unless it is absent, damaged, or open to changes by another user."""
    try:
        with path.open("rb") as file:
            status, digest, code = os.fstat(file.fileno()), file.read(32), file.read()
    except OSError:
        return None
    own = os.name != "posix" or (status.st_uid == os.getuid() and not status.st_mode & 0o022)
    return code if own and hashlib.sha256(path.name.encode() + code).digest() == digest else None


def _write(path: Path, code: bytes) -> None:
    with contextlib.suppress(OSError, DataError):
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with writing.replacing(path) as temporary:
            temporary.chmod(0o600)
            temporary.write_bytes(hashlib.sha256(path.name.encode() + code).digest() + code)


def compiled(integrator: Integrator, inputs: Mapping[str, np.ndarray]) -> native.Code | PublicCode:
    """Stored machine code where that is known to work, and otherwise what nutpie compiles."""
    parameters = integrator.parameters
    shapes = tuple((name, values.ndim) for name, values in inputs.items())
    # Traded coordinates are taken apart by their positions.
    structure = integrator.graph_structure(), parameters.traded and (parameters.traded, len(parameters.sampled)), shapes
    with _lock:
        if native.is_wanted():
            if structure not in _loaded:
                _loaded[structure] = _try_stored(integrator, inputs, structure)
            if code := _loaded[structure]:
                return code
        key = structure, parameters.dimensions
        if key not in _public:
            with _compiling(integrator, inputs) as build:
                _public[key] = PublicCode(build())
        return _public[key]


@contextlib.contextmanager
def _without_garbage_collection() -> Iterator[None]:
    """Compiling makes millions of objects that stay alive, and the collector would go over them again and again."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@contextlib.contextmanager
def _compiling(integrator: Integrator, inputs: Mapping[str, np.ndarray]) -> Iterator[Any]:
    with (
        Progress("Compiling this kind of model, once", patience=0),
        settings.double_precision(),
        _without_garbage_collection(),
    ):
        from hiermodels.graphs import marginal

        yield functools.partial(marginal.build, integrator, inputs)


def _try_stored(integrator: Integrator, inputs: Mapping[str, np.ndarray], structure: Hashable) -> native.Code | None:
    try:
        return _stored(integrator, inputs, structure)
    # A private name can break in any way. A fault in the graph itself is raised again by the public interface.
    except Exception as error:
        warn(f"Compiled code cannot be stored here, so each process will compile its own ({error!r:.150}).")
        return None


def _stored(integrator: Integrator, inputs: Mapping[str, np.ndarray], structure: Hashable) -> native.Code:
    path = folder() / hashlib.sha256(_environment() + repr(structure).encode()).hexdigest()
    if stored := _read(path):
        return native.Code(stored)
    with _compiling(integrator, inputs) as build:
        stored = native.compile_graph(build, list(inputs))
    code, parameters = native.Code(stored), integrator.parameters
    start = np.zeros(warp.width(parameters.dimensions))
    if parameters.sampled:
        start[: parameters.transported] = parameters.start()
    # nutpie refuses to start where any slope is exactly zero.
    native.self_check(code, inputs, start + 0.013)
    _write(path, stored)
    return code
