"""A marginal graph compiled for nutpie, through its public interface alone.

This is the baseline, and works with any release of the libraries. It compiles again in every process, which takes
seconds. ``native`` is a shortcut past that, for the releases on which it has been tested.
"""

import contextlib
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

STATISTICS = ("diverging", "energy", "depth", "maxdepth_reached", "n_steps", "logp", "step_size")


class Trace(NamedTuple):
    """The graph's free variable with shape (chains, draws, coordinates), and statistics with shape (chains, draws)."""

    positions: np.ndarray
    statistics: dict[str, np.ndarray]


class Target(NamedTuple):
    """Compiled code with its data.

    Attributes:
        model, options: What to pass to ``nutpie.sample``.
        read: Takes what that returns, and the number of draws that a chain keeps.
        log_density: At each row of an array, up to a constant. None if the code cannot be called from Python.
    """

    model: Any
    options: dict[str, Any]
    read: Callable[[Any, int], Trace]
    log_density: Callable[[np.ndarray], np.ndarray] | None = None


class PublicCode:
    """Serves any data, but only the graph's own number of coordinates."""

    def __init__(self, graph: Any) -> None:
        import nutpie

        self._model = nutpie.compile_pymc_model(graph, backend="numba", var_names=["z"], freeze_model=False)

    def with_data(self, inputs: Mapping[str, np.ndarray], dimensions: int) -> Target:
        model: Any = self._model
        for name, values in inputs.items():
            # nutpie does not know the names of inputs that the density never reads.
            with contextlib.suppress(KeyError):
                model = model.with_data(**{name: values})
        return Target(model, {"save_warmup": False}, self._read)

    def _read(self, tree: Any, draws: int) -> Trace:
        statistics = {name: tree["sample_stats"][name].to_numpy() for name in STATISTICS}
        return Trace(tree["posterior"]["z"].to_numpy(), statistics)
