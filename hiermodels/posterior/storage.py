"""Fits on disk: netCDF that ArviZ can open, with what it takes to rebuild the fit beside the draws. No pickle."""

import hashlib
import json
import warnings
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from hiermodels import __version__, files, limits, priors
from hiermodels.data.dataset import Dataset
from hiermodels.errors import DataError
from hiermodels.inference.diagnostics import Diagnostics
from hiermodels.inference.nuts import Run
from hiermodels.model import Model, freeze_priors
from hiermodels.posterior.fit import Fit

FORMAT = 1
NODE = "hiermodels"
ENGINE: Any = "h5netcdf"


def _describe(fit: Fit, regenerated: list[str]) -> dict[str, Any]:
    model, data = fit.model, fit.model.dataset
    given = model.given_priors
    return {
        "family": model.family,
        "options": dict(model.options),
        "pooling": model.pooling,
        "given_priors": given if isinstance(given, str) else {name: repr(prior) for name, prior in given},
        "priors": {name: repr(prior) for name, prior in model.hierarchy.all_priors.items()},
        "data": {
            "names": data.names,
            "group": data.group,
            "dated": data.dated,
            "notes": data.notes,
            "covariates": list(data.covariates),
        },
        "seed": fit.seed,
        "settings": fit.settings,
        "diagnostics": asdict(fit.diagnostics),
        "statistics": list(fit.run.statistics),
        "versions": fit.versions,
        "regenerated": regenerated,
    }


def _own_arrays(fit: Fit) -> dict[str, Any]:
    data = fit.model.dataset
    arrays: dict[str, Any] = {"label": ("member", data.labels.to_numpy()), "member_of_row": ("input_row", data.codes)}
    arrays |= {f"column_{role}": ("input_row", values) for role, values in data.values.items()}
    arrays |= {f"covariate_{i}": ("member", values) for i, values in enumerate(data.covariates.values())}
    if fit.run.unconstrained.size:
        arrays["unconstrained"] = ("run_chain", "run_draw", "run_coordinate"), fit.run.unconstrained
        arrays |= {f"statistic_{name}": (("run_chain", "run_draw"), x) for name, x in fit.run.statistics.items()}
    return arrays


def _checksum(tree: xr.DataTree, contents: dict[str, list[str]], description: str) -> str:
    digest = hashlib.sha256(description.encode())
    for path, names in contents.items():
        for name in names:
            values = tree[path].variables[name].to_numpy()
            numeric = values.dtype.kind in "biuf"
            digest.update(
                np.ascontiguousarray(values, "<f8") if numeric else json.dumps(values.astype(str).tolist()).encode()
            )
    return digest.hexdigest()


def save(fit: Fit, path: files.PathLike) -> Path:
    target = files.check_writable(path)
    nodes, regenerated = {}, []
    for node in fit.idata.subtree:
        dataset = node.to_dataset(inherit=False)
        own = {"posterior": fit.hierarchy.effects, "log_likelihood": dataset, "posterior_predictive": dataset}
        limit = limits.SAVED_VALUES if node.name == "posterior" else limits.EAGER_VALUES
        large = [
            str(name)
            for name in own.get(str(node.name), ())
            if "preferred_chunks" in dataset[name].encoding and dataset[name].size > limit
        ]
        regenerated += [f"{node.name}/{name}" for name in large]
        kept = dataset.drop_vars(large).drop_encoding().compute()
        if kept.data_vars or not large:
            nodes[node.path] = kept
    if any(name.startswith("posterior/") for name in regenerated):
        warnings.warn(
            f"The group draws would take over {limits.SAVED_VALUES:,} values, so the file holds what regenerates them. "
            "hm.load gives the same draws; ArviZ alone will see the hyperparameters only.",
            stacklevel=3,
        )
    nodes[f"/{NODE}"] = xr.Dataset(_own_arrays(fit))
    tree = xr.DataTree.from_dict(nodes)
    contents = {name: sorted(map(str, dataset.variables)) for name, dataset in nodes.items()}
    description = json.dumps(_describe(fit, regenerated) | {"contents": contents})
    tree[NODE].attrs = {
        "format": FORMAT,
        "written_by": __version__,
        "description": description,
        "sha256": _checksum(tree, contents, description),
    }
    with files.replacing(target) as temporary:
        tree.to_netcdf(temporary, engine=ENGINE)
    return target


def load(path: files.PathLike) -> Fit:
    """Open a fit that ``fit.save`` wrote. It answers everything that the original did, with the same numbers."""
    source = Path(path).expanduser()
    if not source.is_file():
        raise DataError(f"Cannot read {path}: there is no such file.")
    try:
        tree = xr.load_datatree(source, engine=ENGINE)
    # HDF5 reports damage through almost any exception type.
    except Exception as error:
        raise DataError(f"{path} is damaged, or is not a saved fit: it cannot be read as netCDF ({error}).") from None
    attrs = tree[NODE].attrs if NODE in tree.children else {}
    if not isinstance(attrs.get("format"), int | np.integer):
        raise DataError(f"{path} is a netCDF file, but not a fit saved by hiermodels. ArviZ may be able to open it.")
    if attrs["format"] > FORMAT:
        raise DataError(
            f"{path} has format {attrs['format']}, from hiermodels {attrs.get('written_by')}, which is newer than this "
            f"version reads (format {FORMAT}). Upgrade hiermodels."
        )
    try:
        description = json.loads(attrs["description"])
        whole = _checksum(tree, description["contents"], attrs["description"]) == attrs["sha256"]
    except (KeyError, ValueError, TypeError):
        whole = False
    if not whole:
        raise DataError(
            f"{path} is damaged or was edited: its contents do not match their checksum. Fit and save again."
        )
    return _rebuild(tree, description)


def _rebuild(tree: xr.DataTree, description: dict[str, Any]) -> Fit:
    own, stated = {name: array.to_numpy() for name, array in tree[NODE].data_vars.items()}, description["data"]

    def plain(values: np.ndarray) -> np.ndarray:
        return values if values.dtype.kind in "if" else values.astype(object)

    labels = plain(own["label"])
    data = Dataset(
        labels=pd.Index(labels, dtype=str if labels.dtype == object else None),
        codes=own["member_of_row"],
        values={role: own[f"column_{role}"] for role in stated["names"]},
        names=stated["names"],
        group=tuple(stated["group"]),
        covariates={name: plain(own[f"covariate_{i}"]) for i, name in enumerate(stated["covariates"])},
        dated=tuple(stated["dated"]),
        notes=tuple(stated["notes"]),
    )
    options = tuple(description["options"].items())
    model = Model(
        description["family"], data, options, freeze_priors(description["given_priors"]), description["pooling"]
    )
    # The fit keeps the priors that it was made with, even if the defaults have changed since.
    used = {name: priors.parse(text) for name, text in description["priors"].items()}
    model = model if model.hierarchy.all_priors == used else model.replace(priors=used)
    settings = description["settings"]
    unconstrained = own.get("unconstrained", np.empty((settings["chains"], settings["draws"], 0)))
    run = Run(unconstrained, {name: own[f"statistic_{name}"] for name in description["statistics"]})
    fit = Fit(model, run, description["seed"], settings, Diagnostics(**description["diagnostics"]))
    fit.versions = description["versions"]

    nodes = {node.path: node.to_dataset(inherit=False) for node in tree.subtree if node.name != NODE}
    fresh = fit.to_idata() if description["regenerated"] else tree
    for node, name in (entry.split("/") for entry in description["regenerated"]):
        nodes[f"/{node}"] = nodes.get(f"/{node}", fresh[node].to_dataset()).assign({name: fresh[node][name].variable})
    fit.idata = xr.DataTree.from_dict(nodes)
    return fit
