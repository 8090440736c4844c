"""NUTS, by nutpie, on the marginal graph."""

from typing import Any, NamedTuple

import numpy as np
from scipy import special

from hiermodels.engines.base import Integrator
from hiermodels.graphs import prior_table
from hiermodels.inference import cache, coverage, survey, transport
from hiermodels.inference.backend import Target
from hiermodels.maths import arrays, warp
from hiermodels.parameters import Parameters
from hiermodels.progress import Progress


class Tuning(NamedTuple):
    """One draw in ``thin`` is kept."""

    tune: int
    target_accept: float
    thin: int = 1


# The sampler starts in coordinates that are already close to standard normal, so it needs little tuning.
ATTEMPTS = (Tuning(150, 0.8), Tuning(1000, 0.95), Tuning(2000, 0.995))
# Before thinning, a run may hold this many numbers.
MOST_THINNED_VALUES = 5e7


def plan(parameters: Parameters) -> tuple[Tuning, ...]:
    """The attempts for a model. Whitened coordinates are only roughly standard normal, so they get more tuning."""
    first, *rest = ATTEMPTS
    if parameters.whitened:
        first = first._replace(tune=int(np.clip(100 * np.log10(10 * parameters.dimensions), 200, 500)))
    return first, *rest


def longer(tuning: Tuning, values: int) -> Tuning | None:
    """In place of a stricter run, for chains that were sound but slow. None if it would take too much memory."""
    thin = min(4 * tuning.thin, int(MOST_THINNED_VALUES / values))
    return Tuning(1000, tuning.target_accept, thin) if thin > tuning.thin else None


class Run(NamedTuple):
    """Draws with shape (chains, draws, coordinates), and statistics with shape (chains, draws)."""

    unconstrained: np.ndarray
    statistics: dict[str, np.ndarray]


class Density(NamedTuple):
    """What NUTS samples: the marginal graph's inputs, and how many coordinates it has."""

    arrays: dict[str, np.ndarray]
    dimensions: int
    target: Target

    def __call__(self, z: np.ndarray) -> np.ndarray:
        """The log density at each row, from stored machine code."""
        assert self.target.log_density is not None
        return self.target.log_density(z)


def graph_inputs(integrator: Integrator) -> dict[str, np.ndarray]:
    """All that the marginal graph reads, with no change of coordinates."""
    parameters, inputs = integrator.parameters, integrator.graph_inputs()
    lengths = np.array([len(parameters.sampled), parameters.free + parameters.whitened], float)
    own = prior_table.graph_inputs(parameters) | warp.Transport.identity(parameters.transported)._asdict()
    own["lengths"] = lengths
    if taken := sorted(inputs.keys() & own):
        raise ValueError(f"The graph's inputs {taken} have names that the sampler uses for its own. Rename them.")
    return inputs | own


class Sampler:
    """The compiled graph of one integrator, with its data and its coordinates.

    Attributes:
        log_density: Of the unconstrained coordinates, up to a constant.
        modes: What the scan of the density found.
        transport: The change of coordinates in which NUTS runs.
        density: The density in those coordinates.
    """

    def __init__(self, integrator: Integrator) -> None:
        self.integrator, self.parameters = integrator, (parameters := integrator.parameters)
        inputs, width = graph_inputs(integrator), warp.width(parameters.dimensions)
        self.transport = warp.Transport.identity(parameters.transported)
        code = cache.compiled(integrator, inputs)
        compiled = code.with_data(inputs, width).log_density
        self.log_density = compiled or integrator.log_posterior

        self.modes: list[coverage.Mode] = []
        if parameters.transported:
            is_guide = integrator.is_own_guide or not parameters.whitened
            guide = compiled if compiled and is_guide else integrator.log_guide
            self.modes = coverage.find_modes(integrator, guide)
            self.transport = self.modes[0].transport
            if len(self.modes) > 1:
                # Coordinates that span all the modes give NUTS its best chance to cross.
                with np.errstate(all="ignore"):
                    self.transport = transport.fit(survey.scan(integrator, guide, self.modes[0].piece.ridge.peak))
        inputs |= self.transport._asdict()
        self.density = Density(inputs, width, code.with_data(inputs, width))

    def run(self, draws: int, chains: int, tuning: Tuning, seed: int, cores: int | None, **options: Any) -> Run:
        import nutpie

        target = self.density.target
        done, draws = [0.0], draws * tuning.thin

        def record(states: list[Any]) -> None:
            done[0] = sum(state.finished_draws for state in states) / (chains * (draws + tuning.tune))

        with Progress("Sampling") as progress:
            sampler = nutpie.sample(
                target.model,
                draws=draws,
                chains=chains,
                cores=min(chains, cores or arrays.cores()),
                seed=seed,
                tune=tuning.tune,
                target_accept=tuning.target_accept,
                **target.options,
                **options,
                progress_bar=False,
                progress_callback=record if progress.wanted else None,
                # When it blocks, nutpie swallows Ctrl-C and returns a short trace.
                blocking=False,
            )
            positions, statistics = target.read(_wait(sampler, lambda: progress.update(done[0])), draws)
        u = np.ascontiguousarray(positions[:, :: tuning.thin, : self.parameters.dimensions])
        statistics = {name: _thinned(values, tuning.thin) for name, values in statistics.items()}
        if count := self.parameters.transported:
            u[..., :count] = self.transport(np.moveaxis(u[..., :count], -1, 0))
        if (log_weights := self.integrator.log_weights(u.reshape(-1, u.shape[-1]))) is not None:
            u = _resampled(u, log_weights.reshape(u.shape[:2]), np.random.default_rng(seed))
        # ArviZ looks for this statistic under PyMC's name for it.
        return Run(u, statistics | {"reached_max_treedepth": statistics["maxdepth_reached"]})


def _thinned(values: np.ndarray, thin: int) -> np.ndarray:
    """A kept draw carries the warnings, such as a divergence, of those that are dropped after it."""
    blocks = values.reshape(len(values), -1, thin)
    return blocks.any(axis=2) if values.dtype == bool else blocks[:, :, 0]


def _resampled(u: np.ndarray, log_weights: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Systematic resampling within each chain. It keeps their order, so the diagnostics count what the weights cost."""
    for chain, weights in zip(u, special.softmax(log_weights, axis=1), strict=True):
        chain[:] = chain[arrays.systematic_sample(weights, len(chain), rng.random())]
    return u


def _wait(sampler: Any, report: Any) -> Any:
    try:
        while True:
            try:
                return sampler.wait(timeout=0.2)
            except TimeoutError:
                report()
    except KeyboardInterrupt:
        sampler.cancel()
        raise
