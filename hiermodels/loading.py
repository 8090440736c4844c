"""Opening a saved fit, of this format or an earlier one."""

from dataclasses import fields
from typing import Any

import numpy as np
import xarray as xr

from hiermodels import priors
from hiermodels.engines.base import Integrator
from hiermodels.errors import warn
from hiermodels.hierarchies import HIERARCHIES
from hiermodels.inference import sampling
from hiermodels.inference.diagnostics import Diagnostics
from hiermodels.inference.nuts import Run
from hiermodels.io.writing import PathLike
from hiermodels.model import Model, freeze_priors
from hiermodels.results import exact, format_1, netcdf
from hiermodels.results.base import Posterior
from hiermodels.results.fit import Fit
from hiermodels.results.saving import witness

type Arrays = dict[str, np.ndarray]
DRAW = ("chain", "draw")


def load(path: PathLike) -> Any:
    """Open a posterior that ``save`` wrote.

    Parameters
    ----------
    path
        The netCDF file.

    Returns
    -------
    Posterior
        Of the kind that was saved. It answers everything that the original did, with the same numbers.

    Examples
    --------
    >>> path = hm.examples.pumps().exact().save("pumps.nc")
    >>> hm.load(path).model == hm.examples.pumps()
    True
    """
    tree, description = netcdf.read(path)
    arrays = {str(name): _plain(variable.to_numpy()) for name, variable in tree[netcdf.NODE].variables.items()}
    if tree[netcdf.NODE].attrs["format"] == 1:
        description, arrays = format_1.migrate(description, arrays)
    model = _model(description, arrays)
    posterior: Posterior
    if description["method"] == "nuts":
        posterior = _fit(model, description, arrays, tree)
        posterior.idata = _idata(posterior, tree, description)
    elif description["method"] == "exact":
        posterior = model.exact(**description["settings"])
    else:
        posterior = exact.estimate(model)
    posterior.versions = description["versions"]
    return posterior


def _plain(values: np.ndarray) -> np.ndarray:
    return values if values.dtype.kind in "biuf" else values.astype(object)


def _model(description: dict[str, Any], arrays: Arrays) -> Model:
    columns = {name: arrays[f"data_{i}"] for i, name in enumerate(description["columns"])}
    data = HIERARCHIES[description["family"]].restored_data(description["data"], columns)
    options = {name: tuple(x) if isinstance(x, list) else x for name, x in description["options"].items()}
    given = freeze_priors(description["given_priors"])
    model = Model(description["family"], data, tuple(options.items()), given, description["pooling"], lenient=True)
    # The fit keeps the priors that it was made with, even if the defaults have changed since.
    used = {name: priors.parse(text) for name, text in description["priors"].items() if name in model.priors}
    return model if model.priors == used else model.replace(priors=used)


def _coordinates(integrator: Integrator, description: dict[str, Any], arrays: Arrays, tree: xr.DataTree) -> np.ndarray:
    """The unconstrained draws, with shape (chains, draws, coordinates)."""
    shape = description["settings"]["chains"], description["settings"]["draws"]
    stored = {name: arrays[f"sampled_{i}"].ravel() for i, name in enumerate(description["sampled"])}
    u = np.column_stack([np.empty((np.prod(shape), 0)), *(stored[name] for name in integrator.parameters.sampled)])
    if description["named"]:
        # Effects that are sampled now may have been drawn afterwards then, and so be among the posterior's draws alone.
        named = {str(name): x.to_numpy() for name, x in tree["posterior"].dataset.items() if x.dims[:2] == DRAW}
        named |= {name: arrays[f"named_{i}"] for i, name in enumerate(description["named"])}
        free = integrator.free_from_named(u, {name: x.reshape(len(u), *x.shape[2:]) for name, x in named.items()})
        # The way back from named values rounds. Where the saved coordinates still mean the same, they are exact.
        saved = arrays["working_coordinates"].reshape(len(u), -1)
        u = np.hstack([u, saved if saved.shape == free.shape and np.allclose(saved, free, atol=1e-6) else free])
    return u.reshape(*shape, u.shape[1])


def _fit(model: Model, description: dict[str, Any], arrays: Arrays, tree: xr.DataTree) -> Fit:
    integrator, seed = model.hierarchy.integrator, description["seed"]
    statistics = {name: arrays[f"statistic_{name}"] for name in description["statistics"]}
    run = Run(_coordinates(integrator, description, arrays, tree), statistics)
    current = {field.name for field in fields(Diagnostics)}
    diagnostics = Diagnostics(**{name: x for name, x in description["diagnostics"].items() if name in current})
    return Fit(model, sampling.from_run(integrator, run, seed, diagnostics), seed, description["settings"])


def _idata(fit: Fit, tree: xr.DataTree, description: dict[str, Any]) -> xr.DataTree:
    """The stored draws, and fresh ones of the variables that were too large to store."""
    stored = (node for node in tree.subtree if node.name != netcdf.NODE)
    nodes = {node.path: node.to_dataset(inherit=False).drop_encoding() for node in stored}
    fresh, changed = fit.to_idata() if description["regenerated"] else tree, False
    for entry, first_values in description["regenerated"].items():
        node, name = entry.split("/", 1)
        draws = fresh[node].to_dataset()
        nodes[f"/{node}"] = nodes.get(f"/{node}", xr.Dataset(attrs=draws.attrs)).assign({name: draws[name]})
        changed |= not np.allclose(witness(draws[name]), first_values, rtol=1e-6, atol=0, equal_nan=True)
    if changed:
        versions = description["versions"]
        warn(
            f"This fit was saved with hiermodels {versions['hiermodels']} and NumPy {versions['numpy']}, whose random "
            "numbers differ from these. Its large group draws are new draws from the same posterior. Its summary "
            "tables are unchanged."
        )
    return xr.DataTree.from_dict(nodes)
