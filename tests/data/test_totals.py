"""No group is lost on a coincidence, and no total is fitted as a group."""

import io

import numpy as np
import pandas as pd
import pytest

import hiermodels as hm
from hiermodels import cli
from hiermodels.data import dataset
from hiermodels.data.table import open_table

UNITS = pd.DataFrame(
    {"unit": ["Avon", "Brue", "Cary", "Dart", "Exe"], "y": [44, 97, 31, 58, 120], "n": [700, 1900, 400, 1100, 1500]}
)
COLUMNS = {"successes": "y", "trials": "n", "group": "unit"}
NAMES = [
    "All Saints",
    "Total Care",
    "All Souls",
    "Mean Street",
    "Overall Park",
    "North",
    "South",
    "East",
    "West",
    "Quay",
]
STUDIES = pd.DataFrame(
    {"study": [*"ABCDEF"], "y": [-0.61, 0.12, -0.35, -0.92, 0.05, -0.44], "se": [0.21, 0.18, 0.3, 0.25, 0.16, 0.4]}
)


def rates(frame, **options):
    return hm.beta_binomial(io.StringIO(frame.to_csv(index=False)), **COLUMNS | options)


def with_row(frame, *row, first=False):
    extra = pd.DataFrame([row], columns=frame.columns)
    return pd.concat([extra, frame] if first else [frame, extra], ignore_index=True)


def honest_table(rng):
    """Columns and roles of 3 to 10 groups with rare events, in the layouts where sums most often agree by chance."""
    groups, layout = rng.integers(3, 11), rng.integers(6)
    sizes = [
        rng.integers(20, 400, groups),
        rng.choice([50, 100, 150, 200], groups),
        np.ceil(rng.lognormal(4, 1.2, groups)).astype(int),
        np.full(groups, 200),
    ][rng.integers(4)]
    names = rng.permutation(NAMES)[:groups]
    events = rng.binomial(sizes, rng.choice([0.003, 0.01, 0.03]) * rng.gamma(4, 0.25, groups))
    if layout == 0:
        outcomes = np.concatenate([np.arange(size) < count for size, count in zip(sizes, events, strict=True)])
        return {"g": np.repeat(names, sizes), "y": outcomes.astype(int)}, {"y": ("y", dataset.BINARY)}
    roles = {"y": ("y", dataset.COUNT)}
    if layout > 1:
        roles["n"] = ("n", dataset.COUNT if layout > 2 else dataset.NOT_NEGATIVE)
    return {"g": names, "y": events, "n": sizes}, roles


def test_honest_tables_lose_no_row_and_are_seldom_refused():
    rng, refused = np.random.default_rng(0), 0
    for _ in range(1000):
        columns, roles = honest_table(rng)
        try:
            rows = dataset.collect(open_table(columns, []), ["g"], roles)
        except hm.DataError as error:
            assert "totals=" in str(error)
            refused += 1
        else:
            assert len(rows.codes) == len(columns["g"])
    assert refused <= 5


def test_long_honest_tables_are_seldom_refused():
    rng, refused = np.random.default_rng(0), 0
    for _ in range(300):
        sizes = np.ceil(rng.lognormal(rng.choice([2, 5, 9]), 1.3, rng.choice([30, 100, 1000]))).astype(int)
        try:
            hm.beta_binomial(successes=rng.binomial(sizes, rng.choice([0.01, 0.2])), trials=sizes)
        except hm.DataError:
            refused += 1
    assert refused <= 3


def test_a_patient_whose_outcome_equals_all_the_others_is_kept():
    died = np.zeros(600, int)
    died[[5, 250]] = 1
    model = hm.beta_binomial(successes=died, group=np.repeat(["North", "All Saints", "South"], 200))
    assert len(model.data) == 600


def test_a_category_that_is_called_total_is_kept():
    rng = np.random.default_rng(0)
    for _ in range(50):
        frame = pd.DataFrame({"unit": rng.choice([*"abc"], 30), "hip": ["Total", "Partial"] * 15})
        frame["y"] = rng.binomial(1, 0.1, 30)
        assert len(hm.beta_binomial(frame, successes="y", group="unit").data) == 30


@pytest.mark.parametrize("first", [True, False])
def test_a_row_that_only_its_sums_give_away_is_refused_until_settled(first):
    frame = with_row(UNITS, "WESSEX", 350, 5600, first=first)
    with pytest.raises(hm.DataError, match=f"line {2 if first else 7} ..WESSEX.*totals='drop'"):
        rates(frame)
    assert rates(frame, totals="drop").data.to_numpy().tolist() == UNITS.to_numpy().tolist()
    assert len(rates(frame, totals="keep").data) == 6


def test_a_total_of_suppressed_counts_is_proved_by_the_other_column():
    frame = with_row(UNITS.astype({"y": object}), "Total", 350, 5600)
    frame.loc[2, "y"] = "*"
    assert rates(frame, missing="drop").data["unit"].tolist() == ["Avon", "Brue", "Dart", "Exe"]


def test_the_margins_of_a_frame_are_left_out():
    frame = UNITS.pivot_table(index="unit", values=["y", "n"], aggfunc="sum", margins=True)
    assert len(hm.beta_binomial(frame, successes="y", trials="n").data) == 5


def by_sex(word):
    women = UNITS.assign(sex="F", y=UNITS["y"] // 3, n=UNITS["n"] // 2 + [7, -31, 12, 3, -20])
    men = UNITS.assign(sex="M", y=UNITS["y"] - women["y"], n=UNITS["n"] - women["n"])
    return pd.concat([women, men, UNITS.assign(sex=word)])


@pytest.mark.parametrize("order", [["unit", "n"], ["sex", "unit"], ["y"]])
@pytest.mark.parametrize("word", ["Total", "Persons", "All", "T"])
def test_totals_within_each_group_are_not_counted_twice(order, word):
    frame = by_sex(word).sort_values(order)
    if word == "T":
        with pytest.raises(hm.DataError, match="exactly the sum"):
            rates(frame)
    data = rates(frame, totals="drop" if word == "T" else None).data
    assert data.groupby("unit").sum().to_numpy().tolist() == UNITS[["y", "n"]].to_numpy().tolist()


def test_totals_over_two_dimensions_and_in_a_column_of_notes():
    cells = by_sex("").query("sex != ''")
    cells = pd.concat([cells.assign(age="young"), cells.assign(age="old", y=cells["y"] + 9)])
    frame = cells
    for dimension in ("age", "sex"):
        keys = [name for name in ("unit", "sex", "age") if name != dimension]
        frame = pd.concat([frame, frame.groupby(keys, as_index=False)[["y", "n"]].sum().assign(notes="Total")])
        frame = frame.fillna({dimension: ""})
    assert rates(frame.sample(frac=1, random_state=0)).data["y"].sum() == cells["y"].sum()


def test_a_group_that_has_only_its_total_is_never_dropped_unasked():
    with pytest.raises(hm.DataError, match="totals="):
        rates(with_row(by_sex("Total"), "Fal", 1, 12, "Total"))


def test_a_table_that_is_all_for_all_ages_is_kept_without_a_word():
    assert rates(UNITS.assign(age="All ages")).notes == rates(UNITS).notes


def test_each_outcome_s_heading_in_a_review_is_found():
    text = """name,treated_events,treated_total,control_events,control_total
Relapse,61,730,88,722
P,12,150,20,148
Q,30,410,41,404
R,19,170,27,170
Nausea,3,95,1,93
S,1,60,0,57
T,2,35,1,36
"""
    with pytest.raises(hm.DataError, match="'Relapse'.*'Nausea'"):
        hm.effect_sizes.log_odds_ratio(io.StringIO(text))
    with pytest.warns(UserWarning, match="Left out"):
        assert hm.effect_sizes.log_odds_ratio(io.StringIO(text), totals="drop")["name"].tolist() == [*"PQRST"]


def pooled(random):
    weights, y = STUDIES["se"] ** -2, STUDIES["y"]
    q = (weights * (y - np.average(y, weights=weights)) ** 2).sum()
    between = (q - 5) / (weights.sum() - (weights**2).sum() / weights.sum()) if random else 0
    weights = 1 / (STUDIES["se"] ** 2 + between)
    return round(np.average(y, weights=weights), 4), round(weights.sum() ** -0.5, 4)


@pytest.mark.parametrize("random", [True, False])
def test_a_pooled_estimate_is_not_a_study(random):
    def build(*row):
        return hm.normal_normal(with_row(STUDIES, *row), estimate="y", se="se", group="study")

    assert len(build("RE Model", *pooled(random)).data) == 6
    assert len(build("Mortality", *pooled(random)).data) == 7
    with pytest.raises(hm.DataError, match="'Random effects model'.*looks like a summary"):
        build("Random effects model", -0.2, 0.3)
    assert len(build("A large trial", -0.25, 0.09).data) == 7


def test_a_pooled_interval_is_not_a_study():
    frame = with_row(STUDIES, "Total (95% CI)", *pooled(True))
    limits = frame.assign(lower=frame["y"] - 1.96 * frame["se"], upper=frame["y"] + 1.96 * frame["se"])
    with pytest.warns(UserWarning, match="Left out row 6"):
        assert len(hm.effect_sizes.from_confidence_interval(limits)) == 6


def test_a_row_of_means_under_wide_data_is_refused():
    wide = pd.DataFrame({"rat": ["a", "b", "c", "Mean"], "1": [3, 4, 8, 5], "2": [5, 6, 10, 7]})
    with pytest.raises(hm.DataError, match="'Mean'"):
        hm.linear_growth(wide, group="rat", wide=True)
    assert len(hm.linear_growth(wide, group="rat", wide=True, totals="drop").data) == 6


def test_a_slice_of_totals_is_not_fitted():
    def regions(*row, **options):
        frame = with_row(UNITS.assign(region=[*"NNNSS"]), *row)
        fits = hm.fit_many(frame, "region", method="empirical-bayes", **COLUMNS, **options)
        return fits.diagnostics["region"].tolist()

    with pytest.warns(UserWarning, match="slice of totals"):
        assert regions("TOTAL", 350, 5600, "TOTAL") == ["N", "S"]
    with pytest.raises(hm.DataError, match="'Wessex'"):
        regions("Wessex", 350, 5600, "W")
    assert regions("Wessex", 350, 5600, "W", totals="keep") == ["N", "S", "W"]


def test_the_command_line_names_the_option_and_takes_it(tmp_path, capfd):
    with_row(UNITS, "Wessex", 350, 5600).to_csv(tmp_path / "units.csv", index=False)
    options = "--successes y --trials n --group unit --method empirical-bayes --format csv"
    command = ["beta-binomial", str(tmp_path / "units.csv"), *options.split()]
    assert cli.main(command) == 2
    assert "--totals drop" in capfd.readouterr().err
    assert cli.main([*command, "--totals", "drop"]) == 0
    assert pd.read_csv(io.StringIO(capfd.readouterr().out))["unit"].tolist() == UNITS["unit"].tolist()


def test_honest_estimates_are_never_refused():
    rng = np.random.default_rng(0)
    for _ in range(1000):
        se = rng.lognormal(-1.5, 0.8, rng.integers(3, 9)).round(2) + 0.01
        columns = {"estimate": rng.normal(0.3, se).round(2), "se": se}
        roles = {name: (name, dataset.NUMBER) for name in columns}
        assert len(dataset.collect(open_table(columns, []), [], roles).codes) == len(se)


def test_survey_weighted_counts_are_not_totals():
    rng = np.random.default_rng(0)
    for _ in range(300):
        groups = rng.integers(8, 60)
        weights, sizes = rng.choice([1250, 1873, 2500], groups), rng.integers(1, 6, groups)
        model = hm.beta_binomial(successes=weights * rng.binomial(sizes, 0.3), trials=weights * sizes)
        assert len(model.data) == groups
