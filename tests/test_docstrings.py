"""Every public name has a NumPy-style docstring that is true to its signature, and a place in the reference."""

import doctest
import inspect
import re
from functools import cached_property
from pathlib import Path

import matplotlib.pyplot as plt
import pytest
import yaml

import hiermodels as hm
from hiermodels.builders.options import Options
from hiermodels.evidence.review import MetaAnalysis
from hiermodels.inference.diagnostics import Diagnostics
from hiermodels.questions.meta import Findings
from hiermodels.questions.sensitivity import Sensitivity
from hiermodels.questions.summary import Summary
from hiermodels.questions.validation import Validation

REFERENCE = Path(__file__).parents[1] / "docs" / "reference"

# The classes that users receive and never construct, each with a way to get one.
RESULTS = {
    hm.Model: lambda fit: fit.model,
    hm.Posterior: lambda fit: hm.Posterior(fit.model, fit.solution.source),
    hm.Fit: lambda fit: fit,
    hm.Exact: lambda fit: fit.model.exact(),
    hm.Fits: lambda fit: hm.fit_many(
        fit.model.data.assign(key=1), "key", estimate="effect", se="se", method="exact", workers=1
    ),
    hm.priors.Prior: lambda fit: hm.priors.Prior(),
    Diagnostics: lambda fit: fit.diagnostics,
    Validation: lambda fit: fit.validate(),
    Summary: lambda fit: fit.summary(),
    Sensitivity: lambda fit: fit.sensitivity(),
    MetaAnalysis: lambda fit: fit.meta_analysis(),
    Findings: lambda fit: fit.meta_analysis().findings,
}
# How the package's modules talk to each other. These stay out of the reference.
INTERNAL = {
    hm.Model: {"dataset", "given_priors", "hierarchy", "lenient", "options", "revised", "solvable"},
    hm.Posterior: {"is_fixed", "libraries", "solution", "warn_if_doubtful"},
    hm.Fit: {"run"},
    Findings: {"heterogeneity_text", "probability_label", "probability_text"},
}


def exported(module):
    for name in module.__all__:
        value = getattr(module, name)
        yield from exported(value) if inspect.ismodule(value) else [value]


TOP_LEVEL = list(dict.fromkeys([*exported(hm), *RESULTS]))


def own_names(owner, names):
    """Those of a class's names that are public, and that no documented base class has already."""
    inherited = {name for base in owner.__mro__[1:] if base in TOP_LEVEL or base is Exception for name in dir(base)}
    return {name for name in names if not name.startswith("_")} - inherited - INTERNAL.get(owner, set())


def members(owner):
    """A class's public methods and properties, by name."""
    found = {name: getattr(owner, name) for name in own_names(owner, dir(owner))} if inspect.isclass(owner) else {}
    return {
        name: value
        for name, value in sorted(found.items())
        if inspect.isroutine(value) or isinstance(value, property | cached_property)
    }


PUBLIC = {f"{value.__module__}.{value.__name__}": value for value in TOP_LEVEL}
PUBLIC |= {f"{path}.{name}": member for path, value in PUBLIC.items() for name, member in members(value).items()}


def sections(value):
    _, *parts = re.split(r"^(\w[\w ]*)\n-{3,}\n", inspect.cleandoc(value.__doc__ or ""), flags=re.MULTILINE)
    return dict(zip(parts[::2], parts[1::2], strict=True))


def described(value, section):
    """The names in a section that are followed by a description."""
    heads = re.findall(r"^(\S.*)\n +\S", sections(value).get(section, ""), re.MULTILINE)
    return [name.lstrip("*") for head in heads for name in head.partition(" : ")[0].split(", ")]


def is_called_by_users(value):
    if inspect.isclass(value):
        return value not in RESULTS and not issubclass(value, Exception)
    return callable(value)


@pytest.mark.parametrize("path", [path for path, value in PUBLIC.items() if is_called_by_users(value)])
def test_a_call_describes_its_parameters_and_its_result(path):
    value = PUBLIC[path]
    parameters = [name for name in inspect.signature(value).parameters if name != "self"]
    assert sorted(described(value, "Parameters")) == sorted(parameters)
    assert inspect.isclass(value) or described(value, "Returns")


@pytest.mark.parametrize("owner", RESULTS, ids=lambda owner: owner.__name__)
def test_a_result_describes_its_attributes(owner, fits):
    found = own_names(owner, dir(RESULTS[owner](fits["eight_schools"]))) - set(members(owner))
    if owner in (hm.Fit, hm.Exact):
        found -= set(dir(RESULTS[hm.Posterior](fits["eight_schools"])))
    assert sorted(described(owner, "Attributes")) == sorted(found)


def test_help_on_a_builder_describes_the_shared_options():
    for builder in (hm.beta_binomial, hm.gamma_poisson, hm.normal_normal, hm.linear_growth, hm.two_arm, hm.multilevel):
        assert sorted(described(builder, "Other Parameters")) == sorted(Options.__annotations__)


@pytest.mark.parametrize("path", PUBLIC)
def test_the_example_runs_as_shown(path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    example = doctest.DocTestParser().get_doctest(sections(PUBLIC[path]).get("Examples", ""), {"hm": hm}, path, path, 0)
    failed, attempted = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE).run(example)
    plt.close("all")
    assert attempted > 0
    assert failed == 0


def test_the_reference_lists_the_public_names_and_no_others():
    listed = []
    for page in REFERENCE.glob("*.md"):
        for path, settings in re.findall(r"^::: (\S+)\n((?: +.*\n)*)", page.read_text("utf-8"), re.MULTILINE):
            names = yaml.safe_load(settings)["options"].get("members", []) if settings else []
            listed += [path, *(f"{path}.{name}" for name in names)]
    assert sorted(listed) == sorted([*PUBLIC, f"{Options.__module__}.Options"])
