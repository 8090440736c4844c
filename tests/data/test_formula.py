"""Formulas give the matrices that R's rules define, and bad formulas and designs are refused by name."""

import json
import pickle
import re

import formulaic
import numpy as np
import pandas as pd
import pytest
from scipy.interpolate import CubicSpline

from hiermodels import families
from hiermodels.data.dataset import COUNT, RowRule
from hiermodels.data.formula import FormulaDesign, Rows, columns_used, quote, read
from hiermodels.data.multilevel import FormulaLayout
from hiermodels.errors import DataError

N = 240
_rng = np.random.default_rng(1)
DATA = pd.DataFrame(
    {
        "y": _rng.normal(size=N),
        "x": _rng.uniform(1, 5, N),
        "z": _rng.normal(size=N),
        "a": _rng.choice(["q", "p", "r"], N, p=[0.5, 0.3, 0.2]),
        "b": _rng.choice(["u", "v"], N),
        "k": _rng.choice([10, 9, 100], N),
        "g": np.repeat([f"School {i}" for i in range(12, 0, -1)], 20),
        "h": np.tile([1, 2, 3, 4], N // 4),
        "row": np.arange(N),
    }
)


def design(formula, data=DATA, residual=False, **options):
    return FormulaDesign(read(data, formula, **options), residual)


def layout_of(made):
    return FormulaLayout(made, families.named("normal"))


def new_rows(made, table):
    layout = layout_of(made)
    return layout.request(layout.open(table), needs_size=False)


def fixed(terms, data=DATA, **options):
    return design(f"y ~ {terms} + (1 | g)", data, **options)


@pytest.mark.parametrize(
    "terms",
    [
        *("x * a", "a * b * x", "0 + a + b", "a + b - 1", "a / x", "a / b", "x:a", "0 + a:b", "0 + x + x:a"),
        *("(x + z + a)**2", "a * b - a:b", "(a + b):x", "C(k) * z", "log(x) + I(x**2 / 3 - z)", "center(x):scale(z)"),
    ],
)
def test_columns_match_formulaic(terms):
    ours, twin = fixed(terms), formulaic.model_matrix(terms, DATA)

    def parts(name):
        return sorted(name.replace("[T.", "[").replace("C(k)", "k").replace(" ", "").split(":"))

    theirs = [parts(name) for name in twin.columns]
    assert sorted(map(parts, ours.coefficients)) == sorted(theirs)
    order = [theirs.index(parts(name)) for name in ours.coefficients]
    np.testing.assert_allclose(ours.columns, np.asarray(twin)[:, order], atol=1e-12)


def test_terms_are_in_r_order():
    made = fixed("b:x + a * C(k) + x")
    assert made.coefficients == (
        *("Intercept", "a[q]", "a[r]", "k[10]", "k[100]", "x", "b[v]:x"),
        *("a[q]:k[10]", "a[r]:k[10]", "a[q]:k[100]", "a[r]:k[100]"),
    )
    assert layout_of(made).terms()["a:k"].names == list(made.coefficients[7:])
    assert made.variables == {"a": ["p", "q", "r"], "k": [9, 10, 100], "x": None, "b": ["u", "v"]}


def test_arithmetic_has_the_usual_precedence():
    x, z = DATA.x, DATA.z
    made = design("log(x) ~ 0 + I(-z^2 + 2^-x^2 - x / 2 * z - 1 - z) + offset(2 * z) + offset(x) + (1 | g)")
    np.testing.assert_allclose(made.columns[:, 0], -(z**2) + 2 ** -(x**2) - x / 2 * z - 1 - z)
    np.testing.assert_allclose(made.outcome, np.log(x))
    np.testing.assert_allclose(made.regression(offset=np.ones(N)).offset, 2 * z + x + 1)


def test_levels_and_references():
    data = DATA.assign(c=pd.Categorical(DATA.a, ["r", "unused", "p", "q"]), t=DATA.z > 0, s=DATA.k.astype(str))
    assert fixed("c + t + C(s)", data).coefficients[1:] == ("c[p]", "c[q]", "t[True]", "s[10]", "s[100]")
    made = fixed("C(a, ref='q') + k", categorical="k", reference={"k": 100})
    assert made.coefficients[1:] == ("a[p]", "a[r]", "k[9]", "k[10]")
    np.testing.assert_array_equal(made.columns[:, 3], DATA.k == 9)
    bands = DATA.assign(c=DATA.h.astype(str).replace("4", "4+"))
    assert fixed("c", bands).coefficients[1:] == ("c[2]", "c[3]", "c[4+]")
    with pytest.raises(DataError, match=r"found '4x'.*C\(c\)"):
        fixed("c", bands.replace("4+", "4x"))


@pytest.mark.parametrize("name", ["dose (mg)", "a`b", "2020", "Sepal.Length", "größe", "आयु", "x|y ~", ".", "log"])
def test_any_column_name(name):
    made = fixed(quote(name), DATA.rename(columns={"x": name}))
    assert made.coefficients == ("Intercept", name)
    np.testing.assert_array_equal(made.columns[:, 1], DATA.x)


def test_columns_named_like_parameters():
    made = fixed("sigma + Intercept", DATA.rename(columns={"x": "sigma", "z": "Intercept"}))
    assert made.coefficients == ("Intercept", "sigma (covariate)", "Intercept (covariate)")


def test_group_terms():
    first, second = design("y ~ (x + b || g) + (0 + z + I(z^2) | g) + (1 | g:h)").factors
    assert (first.effects, first.blocks) == (("1", "x", "b[v]", "z", "I(z^2)"), ((0,), (1,), (2,), (3, 4)))
    np.testing.assert_array_equal(first.columns.T, [np.ones(N), DATA.x, DATA.b == "v", DATA.z, DATA.z**2])
    assert list(first.labels) == list(DATA.g.unique())
    assert list(second.labels[second.codes]) == list(DATA.g + " / " + DATA.h.astype(str))
    assert [factor.name for factor in design("y ~ (1 | g/h/b)").factors] == ["g", "g:h", "g:h:b"]
    assert columns_used("log(y) ~ poly(x, 2, raw=TRUE) + C(a, p) + (z | g/h)") == ["y", "x", "a", "z", "g", "h"]


def test_polynomials_are_the_qr_of_the_powers():
    q, r = np.linalg.qr(np.vander(DATA.x - DATA.x.mean(), 5, increasing=True))
    np.testing.assert_allclose(fixed("0 + poly(x, 4)").columns, (q * np.sign(np.diag(r)))[:, 1:], atol=1e-12)
    np.testing.assert_allclose(fixed("0 + poly(x, 2, raw=TRUE)").columns.T, [DATA.x, DATA.x**2])


@pytest.mark.parametrize("options", ["df=6", "df=4, degree=2", "df=3"])
def test_b_splines_match_formulaic(options):
    twin = formulaic.model_matrix(f"0 + bs(x, {options})", DATA)
    np.testing.assert_allclose(fixed(f"0 + bs(x, {options})").columns, twin, atol=1e-12)


def test_natural_splines():
    # The second row of ns(women$height, df = 5), the example in R's manual.
    women = pd.DataFrame({"y": 0.0, "x": np.arange(58, 73), "g": np.arange(15) % 3})
    second = fixed("0 + ns(x, df=5)", women).columns[1]
    np.testing.assert_allclose(second, [7.592323e-03, 0, -0.08670223, 0.2601067, -0.1734045], atol=1e-7)

    made, knots = fixed("ns(x, knots=c(2, 3))"), [DATA.x.min(), 2, 3, DATA.x.max()]
    curve = CubicSpline(knots, [1, -2, 0.5, 3], bc_type="natural")
    weights = np.linalg.lstsq(made.columns, curve(DATA.x))[0]
    np.testing.assert_allclose(made.columns @ weights, curve(DATA.x), atol=1e-10)
    beyond = new_rows(made, {"x": [9.0]})
    assert beyond.query.coefficients[0] @ weights == pytest.approx(3 + (9 - knots[-1]) * curve(knots[-1], 1))
    assert "far outside" in beyond.notes[0]


@pytest.mark.parametrize(
    ("formula", "marked", "cause"),
    [
        ("y ~ x + (1 | g", "(", "never closed"),
        ("y ~ x + + * (1 | g)", "*", "Expected a column"),
        ("y ~ my dose + (1 | g)", "dose", "backticks"),
        ("y ~ . + (1 | g)", ".", "Name each column"),
        ("y ~ x^2 + (1 | g)", "x^2", "I(x^2)"),
        ("y ~ x - z + (1 | g)", "z", "I(a - b)"),
        ("y ~ math.log(x) + (1 | g)", "math.log(x)", "Did you mean 'log'"),
        ("y ~ I(print('x')) + (1 | g)", "print('x')", "no function"),
        ("cbind(y, x, z) ~ (1 | g)", "cbind(y, x, z)", "cbind(successes, failures)"),
        ("y | trials(x) ~ (1 | g)", "trials(x)", "trials="),
        ("y ~ x + 1 | g", "x + 1 | g", "parentheses"),
        ("y ~ x:(1 | g)", "1 | g", "by itself"),
        ("y ~ (1 | g - h)", "g - h", "crossed"),
        ("y ~ poly(x, 2.5) + (1 | g)", "2.5", "whole number"),
        ("y ~ poly(k, 3) + (1 | g)", "poly(k, 3)", "4 distinct"),
        ("y ~ y + (1 | g)", "y", "outcome"),
    ],
)
def test_errors_mark_the_place(formula, marked, cause):
    with pytest.raises(DataError, match=re.escape(cause)) as caught:
        design(formula)
    _, line, caret = str(caught.value).split("\n")
    assert line[caret.index("^") : len(caret)] == marked


@pytest.mark.parametrize(
    "terms",
    [
        "*".join(f"x{i}" for i in range(60)),
        "(" + "+".join(f"x{i}" for i in range(400)) + ")^20",
        "(" * 5000 + "x" + ")" * 5000,
        "-" * 5000 + "x",
        "x+" * 20_000 + "x",
        "(1 | " + "/".join(f"g{i}" for i in range(11)) + ")",
        "C(row):a",
        "(bs(x, 12) | h)",
    ],
    ids=range(8),
)
def test_limits(terms):
    with pytest.raises(DataError, match="past the limit"):
        fixed(terms)


def test_random_text_gives_only_our_errors():
    rng = np.random.default_rng(2)
    pieces = ["x", "a", "h", "z", "0", "1", "2", "(", "(", ")", ")", "I(", "C(", "ns(", "log(", "'p'", *"++-*/:^|,="]
    accepted = 0
    for _ in range(1500):
        try:
            fixed(" ".join(rng.choice(pieces, rng.integers(1, 7))))
        except DataError:
            continue
        accepted += 1
    assert accepted > 30


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ x", "no group term"),
        ("y ~ x + z + a + I(1e-9 * x + 1e-7) + (1 | g)", "'x', 'I(1e-9 * x + 1e-7)' are collinear"),
        ("y ~ I(0 * x + 3) + (1 | g)", "is constant"),
        ("y ~ (1 | one)", "only one level"),
        ("y ~ (1 | g) + (x | g)", "'1' twice"),
        ("y ~ (1 | g) + (1 | copy)", "same groups"),
        ("y ~ g + (1 | g)", "its own coefficient"),
        ("y ~ (1 | row)", "residual"),
        ("I(0 * y + 2) ~ (1 | g)", "2 in every row"),
        ("y ~ (time | pair)", "residual"),
    ],
)
def test_designs_that_cannot_be_estimated(formula, message):
    data = DATA.assign(one="only", copy=DATA.g + "!", pair=DATA.row // 2, time=DATA.row % 2 + 2000)
    with pytest.raises(DataError, match=re.escape(message)):
        design(formula, data, residual=True)


def test_near_relatives_that_can_be_estimated():
    data = DATA.assign(pair=DATA.row // 2, far=1e9 + DATA.z, tiny=1e-30 * DATA.x)
    assert len(design("y ~ (1 | row)", data).factors[0].labels) == N
    assert design("y ~ far + tiny + (x | pair)", data, residual=True).factors[0].effects == ("1", "x")
    assert design("y ~ g + (0 + x | g)", data, residual=True).factors[0].effects == ("x",)


def test_repeated_inner_labels_get_a_note():
    assert "(1 | g/h)" in design("y ~ (1 | h) + (1 | g)").notes[0]
    assert design("y ~ (1 | g) + (1 | h)", DATA.drop_duplicates(["g", "h"])).notes == ()
    assert design("y ~ (1 | g) + (1 | h)", DATA.assign(h=DATA.row // 5)).notes == ()


def test_bad_cells_are_gathered_or_dropped():
    data = DATA.copy()
    data.loc[3, "x"], data.loc[5, "g"], data.loc[7, "y"] = 0, None, np.nan
    with pytest.raises(DataError, match=r"(?s)3 rows.*'x', row 3.*log\(x\).*'g', row 5.*'y', row 7"):
        fixed("log(x)", data)
    made = fixed("center(x)", data, missing="drop")
    kept = data.drop([5, 7])
    np.testing.assert_allclose(made.columns[:, 1], kept.x - kept.x.mean())
    assert list(made.factors[0].labels[made.factors[0].codes]) == list(kept.g)
    assert "Dropped 2 of 240" in made.notes[0]


def test_roles_and_rules():
    def rules(values):
        return [RowRule("outcome", values["outcome"] > values["trials"], "at most the trials")]

    roles = {"outcome": COUNT, "trials": ("k", COUNT)}
    np.testing.assert_array_equal(read(DATA, "h ~ (1 | g)", roles=roles, rules=rules).role("trials"), DATA.k)
    with pytest.raises(DataError, match="column 'row'.*at most the trials"):
        read(DATA, "row ~ (1 | g)", roles=roles, rules=rules)
    with pytest.raises(DataError, match=r"log\(h\) is a whole number"):
        read(DATA, "log(h) ~ (1 | g)", roles=roles)


def test_rows_survive_storage():
    day = pd.Timestamp("2020-01-01") + pd.to_timedelta(DATA.row, "D")
    data = DATA.assign(day=day, a=pd.Categorical(DATA.a, ["r", "q", "p"]))
    rows = read(data, "y ~ day + a + C(k) + h + (1 | g/h)", reference={"k": 10})
    made, (description, arrays) = FormulaDesign(rows), rows.to_stored()
    np.testing.assert_array_equal(made.columns[:, 1], 18262 + DATA.row)
    for copy in (
        Rows.from_stored(json.loads(json.dumps(description)), arrays),
        pickle.loads(pickle.dumps(rows)),
        read(rows.to_frame(), rows.formula, reference=rows.reference),
    ):
        again = FormulaDesign(copy)
        assert (again.coefficients, again.notes) == (made.coefficients, made.notes)
        np.testing.assert_array_equal(again.columns, made.columns)
        assert again.factors[1].labels.equals(made.factors[1].labels)
        assert not copy.numbers["y"].flags.writeable
    assert FormulaDesign(rows.take((DATA.a != "r").to_numpy())).variables["a"] == ["q", "p"]
    assert new_rows(made, {"day": ["2020-01-03"], "a": "p", "k": 9, "h": 1}).query.coefficients[0, 1] == 18264


def test_new_rows_reuse_what_was_fitted():
    made = design("y ~ poly(x, 2) * a + ns(scale(z), 3) + offset(log(x)) + (center(x) | g/h)")
    some = [200, 3, 77]
    new = new_rows(made, DATA.iloc[some].drop(columns="y"))
    for ours, fitted in zip(new.query.arrays(), made.regression().query()[some].arrays(), strict=True):
        np.testing.assert_allclose(ours, fitted, atol=1e-12)
    assert new.notes == []


def test_seen_and_unseen_levels():
    made = design("y ~ (1 | g/h)")
    new = new_rows(made, {"g": ["School 12", "School 12", "N", "N", "N", None, None], "h": [2, 9, 1, 1, 2, 1, 1]})
    assert list(new.query.picks["g"].levels) == [0, 0, 12, 12, 12, 13, 14]
    assert list(new.query.picks["g:h"].levels) == [1, 48, 49, 49, 50, 51, 52]
    assert list(new.seen) == [True] + [False] * 6
    assert list(new_rows(made, {"g": ["School 11"] * 2}).query.picks["g:h"].levels) == [48, 49]
    nested = design("y ~ (1 | g) + (1 | h)", DATA.assign(h=DATA.row // 5))
    assert new_rows(nested, {"h": [0]}).query.picks["g"].levels[0] == nested.factors[0].codes[0]
    assert "give its 'g'" in new_rows(nested, {"h": [0], "g": ["N"]}).notes[0]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"g": "school  3"}, "Did you mean 'School 3'"),
        ({"g": None, "schol": "School 3"}, "Did you mean 'schol'"),
        ({"a": "w"}, "no category 'w'"),
        ({"x": -1}, "above zero"),
        ({"x": None}, "no column 'x'"),
    ],
)
def test_slips_in_new_rows(change, message):
    made = design("y ~ log(x) + a + (1 | school)", DATA.rename(columns={"g": "school"}))
    row = {"x": 2, "a": "p", "g": "School 3"} | change
    with pytest.raises(DataError, match=message):
        new_rows(made, {name if name != "g" else "school": [value] for name, value in row.items() if value is not None})


def test_amounts_are_not_taken_for_categories():
    priced = DATA.assign(cost=[f"${100 + row % 7}" for row in range(len(DATA))])
    with pytest.raises(DataError, match=r"amounts such as '\$100'"):
        design("y ~ cost + (1 | g)", priced)
    assert len(design("y ~ C(cost) + (1 | g)", priced).coefficients) == 7
