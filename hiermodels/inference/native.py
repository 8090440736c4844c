"""A PyMC graph as machine code that nutpie can call, and that can be stored.

``nutpie.compile_pymc_model`` takes seconds in every process, because its callback cannot be cached. This module does
the same job with storable code. It holds every use of a private name in Numba, PyTensor or nutpie. So it is used only
with the releases in ``TESTED``, and only for code that has passed ``self_check``. Otherwise ``backend`` does the job.
"""

import contextlib
import ctypes
import dataclasses
import functools
import itertools
import os
import pickle
import re
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from importlib.metadata import version
from types import SimpleNamespace
from typing import Any

import numpy as np

from hiermodels.errors import check_choice
from hiermodels.inference.backend import STATISTICS, Target, Trace

TESTED = {"numba": ("0.65.", "0.66.", "0.67.", "0.68."), "nutpie": ("0.16.",), "pytensor": ("3.4.",)}


def is_wanted() -> bool:
    """Whether the installed libraries are known to work, and the user has not asked for the public interface."""
    choice = os.environ.get("HIERMODELS_BACKEND") or "auto"
    check_choice("HIERMODELS_BACKEND", choice, ("auto", "public"))
    return choice == "auto" and _is_tested()


@functools.cache
def _is_tested() -> bool:
    return all(version(name).startswith(releases) for name, releases in TESTED.items())


def machine() -> str:
    """What stored code depends on, beyond library versions."""
    from numba.core.registry import cpu_target

    return repr(cpu_target.target_context.codegen().magic_tuple())


def _arrays_at(dimensions: Sequence[int]) -> Any:
    """A compiled function that reads arrays from a table: a number to skip, and then each one's address and shape.

    It is built directly, since Numba's own constructor would add a costly branch for every array.
    """
    import numba
    from numba.core import cgutils
    from numba.extending import intrinsic
    from numba.np.arrayobj import populate_array

    kinds = [numba.types.Array(numba.float64, count, "C") for count in dimensions]

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        table = builder.bitcast(arguments[0], cgutils.intp_t.as_pointer())
        entries = (builder.load(builder.gep(table, [cgutils.intp_t(i)])) for i in itertools.count(1))
        arrays = []
        for kind in kinds:
            array = context.make_array(kind)(context, builder)
            data, shape = builder.inttoptr(next(entries), array.data.type), [next(entries) for _ in range(kind.ndim)]
            strides = list(itertools.accumulate(shape[:0:-1], builder.mul, initial=cgutils.intp_t(8)))[::-1]
            populate_array(array, data, shape, strides, cgutils.intp_t(8), meminfo=None)
            arrays.append(array._getvalue())
        return context.make_tuple(builder, signature.return_type, arrays)

    return intrinsic(lambda typing, table: (numba.types.BaseTuple.from_types(kinds)(table), generate))


def _callbacks(function: Any, dimensions: Sequence[int]) -> tuple[Any, Any]:
    """nutpie's two. ``function`` takes the free variable and the data, and gives the density and its gradient."""
    import numba

    arrays_at = _arrays_at(dimensions)
    # Numba cannot unpack arguments at the start of a try block.
    evaluate = numba.njit(lambda z, data: function(z, *data), inline="always")

    def density(size: Any, x: Any, gradient: Any, value: Any, table: Any) -> int:
        """``table`` starts with the length of a point. nutpie passes one point, and a scan passes many end to end."""
        length, data = numba.carray(table, 1, np.int64)[0], arrays_at(table)
        for point in range(np.int64(size) // length):
            z = numba.carray(x, size)[point * length : (point + 1) * length]
            try:
                results = evaluate(z, data)
            except Exception:
                return 1
            value[point] = total = results[0].item()
            for i in range(length):
                gradient[i] = results[1][i]
                total += gradient[i]
            if np.int64(size) == length and not np.isfinite(total):
                return 3
        return 0

    def expand(size: Any, expanded_size: Any, x: Any, expanded: Any, table: Any) -> int:
        for i in range(size):
            expanded[i] = x[i]
        return 0

    size, doubles, anything = numba.uint64, numba.types.CPointer(numba.double), numba.types.voidptr
    return (
        numba.cfunc(numba.int64(size, doubles, doubles, doubles, anything))(density),
        numba.cfunc(numba.int64(size, size, doubles, doubles, anything))(expand),
    )


_functions: dict[Hashable, Any] = {}


@contextlib.contextmanager
def _compiling_each_operation_once() -> Iterator[None]:
    """PyTensor makes a new function for every node, and Numba would compile each. Equal nodes share one instead."""
    from pytensor.link.numba.dispatch import basic

    def shared(op: Any, node: Any = None, **options: Any) -> tuple[Any, str | None]:
        function, key = basic.numba_funcify_and_cache_key(op, node=node, **options)
        if key is None or node is None:
            return function, None
        return _functions.setdefault((key, *(x.type for x in (*node.inputs, *node.outputs))), function), key

    original, basic.numba_funcify_ensure_cache = basic.numba_funcify_ensure_cache, shared
    try:
        yield
    finally:
        basic.numba_funcify_ensure_cache = original


@functools.cache
def _unloaded_library() -> type:
    """Numba's library of one function, which is not optimised or loaded if other functions only link it in."""
    import llvmlite.binding as llvm
    from numba.core.codegen import JITCodeLibrary

    class UnloadedLibrary(JITCodeLibrary):
        def _is_only_linked(self) -> bool:
            """Not so for Numba's runtime, wrappers that are called by address, or code from Numba's cache."""
            own = [f.name for f in self.get_defined_functions() if f.linkage == llvm.Linkage.external]
            return bool(own) and all(re.match("_ZN(?!7cpython)", name) for name in own)

        def _optimize_functions(self, module: Any) -> None:
            module.data_layout = self._codegen._data_layout

        def _optimize_final_module(self) -> None:
            if not self._is_only_linked():
                super()._optimize_final_module()

        def _finalize_final_module(self) -> None:
            # ``Code`` loads the callbacks.
            if not (self._is_only_linked() or self.name.startswith(f"{_callbacks.__name__}.")):
                super()._finalize_final_module()
                return
            self._finalize_dynamic_globals()
            # Numba is about to write to the variable that holds the function's environment.
            variables = (str(own) for own in self._final_module.global_variables if "NumbaEnv" in own.name)
            self._codegen._add_module(llvm.parse_assembly("\n".join(variables)))
            self._finalized = True

        def _get_compiled_object(self) -> bytes:
            """Numba's cache asks for machine code after all."""
            if self._compiled_object is None:
                super()._finalize_final_module()
            return super()._get_compiled_object()

    return UnloadedLibrary


@contextlib.contextmanager
def _making_machine_code_once() -> Iterator[None]:
    """Numba would optimise and load every function, with all that it calls, though only the outermost is run."""
    from numba.core.compiler_lock import global_compiler_lock
    from numba.core.registry import cpu_target

    codegen = cpu_target.target_context.codegen()
    with global_compiler_lock:
        codegen._library_class = _unloaded_library()
        try:
            yield
        finally:
            del codegen._library_class


def compile_graph(build: Callable[[], Any], names: Sequence[str]) -> bytes:
    """Compile the log density and gradient of a graph from ``graphs.marginal``, given the names of its data."""
    import numba
    import pytensor
    from pytensor.graph import clone_replace, rewrite_graph

    # PyTensor's own cache would only add to the time, since the whole result is stored.
    with pytensor.config.change_flags(numba__cache=False), _compiling_each_operation_once():
        graph = build()
        (z,), data = graph.value_vars, [graph[name].type() for name in names]
        density: Any = clone_replace(graph.logp(), dict(zip((graph[name] for name in names), data, strict=True)))
        density = rewrite_graph(density, include=["canonicalize", "stabilize", "local_remove_check_parameter"])
        outputs: Any = [density, pytensor.grad(density, z)]
        mode = pytensor.compile.get_mode("NUMBA").including("local_remove_all_assert")
        function: Any = pytensor.function([z, *data], outputs, mode=mode, on_unused_input="ignore")
        inner = numba.njit(function.vm.jit_fn.py_func, no_cpython_wrapper=True, no_cfunc_wrapper=True)  # type: ignore[call-overload]
        with _making_machine_code_once():
            callbacks = _callbacks(inner, [variable.ndim for variable in data])
    return pickle.dumps([(c.native_name, _object_code(c._library)) for c in callbacks])


def _object_code(library: Any) -> bytes:
    if library.has_dynamic_globals:
        raise RuntimeError("The compiled graph refers to this process's memory, so it cannot be stored.")
    return library._codegen._tm.emit_object(library._final_module)


class Code:
    """Loaded machine code. It has an engine to itself, since symbols from different processes may share names."""

    def __init__(self, stored: bytes) -> None:
        import llvmlite.binding as llvm
        from numba.core.registry import cpu_target
        from numba.core.runtime import rtsys

        rtsys.initialize(cpu_target.target_context)
        target = llvm.Target.from_default_triple().create_target_machine(jit=True)
        self.engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), target)
        parts = pickle.loads(stored)
        for _, code in parts:
            self.engine.add_object_file(llvm.ObjectFileRef.from_data(code))
        self.engine.finalize_object()
        self.density, self.expand = (
            SimpleNamespace(address=self.engine.get_function_address(name)) for name, _ in parts
        )
        self.call = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_uint64, *[ctypes.c_void_p] * 4)(self.density.address)

    def with_data(self, inputs: Mapping[str, np.ndarray], dimensions: int) -> Target:
        density = _Density(self, inputs, dimensions)
        # The raw trace saves nutpie's conversion to xarray, which takes longer than most runs do.
        return Target(density.for_nutpie(), {"return_raw_trace": True, "save_warmup": False}, _read, density)


def self_check(code: Code, inputs: Mapping[str, np.ndarray], start: np.ndarray) -> None:
    """Raise unless nutpie can take a few steps with the code, and sees the same density that we see."""
    import nutpie

    density = _Density(code, inputs, len(start))
    model = dataclasses.replace(density.for_nutpie(), initial_point_func=lambda seed: start.copy())
    options = {"draws": 2, "tune": 20, "maxdepth": 1, "chains": 1, "seed": 0}
    positions, statistics = _read(nutpie.sample(model, **options, progress_bar=False, return_raw_trace=True), 2)
    if not np.allclose(statistics["logp"][0], density(positions[0]), rtol=1e-9):
        raise RuntimeError("nutpie and the stored code disagree on the density.")


def _read(raw: Any, draws: int) -> Trace:
    import pyarrow

    position_tables, statistic_tables = raw.get_arrow_trace()
    positions = [
        pyarrow.array(chain.column("z")).flatten().to_numpy().reshape(chain.num_rows, -1)[-draws:]
        for chain in position_tables
    ]
    statistics = {
        name: np.stack([chain.column(name).to_numpy()[-draws:] for chain in statistic_tables]) for name in STATISTICS
    }
    return Trace(np.stack(positions), statistics)


class _Density:
    """Code with its data."""

    def __init__(self, code: Code, inputs: Mapping[str, np.ndarray], dimensions: int) -> None:
        self.code, self.dimensions = code, dimensions
        self.arrays = {name: np.ascontiguousarray(values, float) for name, values in inputs.items()}
        places = [number for x in self.arrays.values() for number in (x.ctypes.data, *x.shape)]
        self.table = np.array([dimensions, *places], np.int64)
        self.address = self.table.ctypes.data

    def __call__(self, z: np.ndarray) -> np.ndarray:
        """The log density at each row. Coordinates that are left off are zero."""
        if z.shape[1] < self.dimensions:
            z = np.hstack([z, np.zeros((len(z), self.dimensions - z.shape[1]))])
        work = np.concatenate([z.ravel(), np.full(len(z) + self.dimensions, np.nan)])
        start, values = work.ctypes.data, work[z.size : z.size + len(z)]
        self.code.call(z.size, start, start + 8 * (z.size + len(z)), start + 8 * z.size, self.address)
        return np.where(np.isfinite(values), values, -np.inf)

    def _initial_point(self, chain_seed: Any) -> np.ndarray:
        return np.random.default_rng(chain_seed).uniform(-2, 2, self.dimensions)

    def for_nutpie(self) -> Any:
        from nutpie.compile_pymc import CompiledPyMCModel

        return CompiledPyMCModel(
            dims={},
            compiled_logp_func=self.code.density,
            compiled_expand_func=self.code.expand,
            initial_point_func=self._initial_point,
            # These keep the code and the data alive for as long as nutpie points to them.
            shared_data=self.arrays,
            shared_var_keys={},
            user_data=self.table,
            n_expanded=self.dimensions,
            shape_info=(["z"], None, [(self.dimensions,)]),
            logp_func=self,
            expand_func=None,
            _n_dim=self.dimensions,
            _shapes={},
            _coords={},
        )
