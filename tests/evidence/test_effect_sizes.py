"""The expected values are what escalc() in metafor 4.8.0 gives for these tables, with its defaults."""

import re

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import hiermodels as hm
from hiermodels import effect_sizes
from hiermodels.data import sparse_counts

pytestmark = pytest.mark.filterwarnings("ignore:Added 0.5")

# Studies with no zero, no events in one arm, none in either, all events in one arm, all in both, and large counts.
COUNTS = pd.DataFrame(
    {
        "treated_events": [4, 0, 0, 12, 10, 180],
        "treated_total": [123, 20, 15, 12, 10, 1541],
        "control_events": [11, 3, 0, 7, 9, 372],
        "control_total": [139, 21, 14, 13, 9, 1451],
    }
)
RATES = COUNTS.rename(columns=lambda name: name.replace("total", "exposure"))
MEANS = pd.DataFrame(
    {
        "treated_mean": [55, 27, 6.4, -1],
        "treated_sd": [47, 7, 1.7, 0],
        "treated_total": [155, 31, 2, 4000],
        "control_mean": [75, 29, 11.9, 1],
        "control_sd": [64, 4, 2.9, 3],
        "control_total": [156, 32, 3, 5000],
    }
)
ESCALC = {
    "log_odds_ratio": (
        COUNTS,
        [-0.93869414087, -2.0485643031, -0.066691374499, 3.0757749812, 0.10008345856, -0.95812204078],
        [0.35712495225, 2.3885488276, 4.1334816463, 2.3671794872, 4.2005012531, 0.0099052655153],
    ),
    "log_risk_ratio": (
        COUNTS,
        [-0.88931133392, -1.8993901334, -0.064538521138, 0.58493359592, 0.0047732787527, -0.78611558582],
        [0.325584765, 2.1926406926, 3.8708333333, 0.064981684982, 0.0095921622237, 0.0069056184559],
    ),
    "risk_difference": (
        COUNTS,
        [-0.046616365444, -0.13528138528, -0.0020833333333, 0.42582417582, 0.0045454545455, -0.13956764584],
        [0.00078006866486, 0.0071877460929, 0.0040402379919, 0.020610823333, 0.0086944027047, 0.00019833565415],
    ),
    "log_rate_ratio": (
        RATES,
        [-0.88931133392, -1.8971199849, -0.068992871487, 0.61903920841, 0, -0.78611558582],
        [0.34090909091, 2.2857142857, 4, 0.22619047619, 0.21111111111, 0.0082437275986],
    ),
    "mean_difference": (MEANS, [-20, -2, -5.5, -2], [40.50802316, 2.0806451613, 4.2483333333, 0.0018]),
    "hedges_g": (
        MEANS,
        [-0.35516964094, -0.34794002274, -1.5526705507, -0.89434269713],
        [0.013064675542, 0.064468876099, 1.0744119172, 0.00049443604777],
    ),
}


@pytest.mark.parametrize("measure", ESCALC)
def test_matches_escalc(measure):
    table, estimates, variances = ESCALC[measure]
    result = getattr(effect_sizes, measure)(table)
    assert_allclose(result["estimate"], estimates, rtol=1e-9, atol=1e-14)
    assert_allclose(result["se"] ** 2, variances, rtol=1e-9)
    assert "estimate" not in table


def test_columns_can_have_any_names_and_the_index_is_kept():
    table = COUNTS.set_axis(["a", "n1", "c", "n2"], axis=1).set_axis(list("uvwxyz"))
    result = effect_sizes.log_odds_ratio(table, **dict(zip(COUNTS, table, strict=True)))
    assert result["estimate"].to_dict() == pytest.approx(dict(zip("uvwxyz", ESCALC["log_odds_ratio"][1], strict=True)))


def test_no_correction_leaves_counts_alone_and_names_studies_without_a_standard_error():
    assert effect_sizes.risk_difference(COUNTS[:2], add=0)["estimate"][1] == pytest.approx(-3 / 21)
    with pytest.raises(hm.DataError, match="'row 1', 'row 2', 'row 3', 'row 4'"):
        effect_sizes.log_odds_ratio(COUNTS, add=0)


@pytest.mark.parametrize(("level", "z"), [(0.95, 1.959963985), (0.9, 1.644853627)])
def test_intervals_give_back_their_standard_errors(level, z):
    estimate, se = np.array([-0.4, 0.7]), np.array([0.2, 0.05])
    limits = pd.DataFrame({"lower": estimate - z * se, "upper": estimate + z * se})
    ratios = np.exp(limits.assign(ratio=estimate))
    for result in (
        effect_sizes.from_confidence_interval(limits, level=level),
        effect_sizes.from_confidence_interval(ratios, estimate="ratio", level=level, log=True),
    ):
        assert_allclose(result[["estimate", "se"]].T, [estimate, se], rtol=1e-8)


@pytest.mark.parametrize(
    ("measure", "table", "message"),
    [
        ("log_risk_ratio", COUNTS.assign(control_total=10), "'control_events', row 0: found 11"),
        ("log_risk_ratio", COUNTS.assign(treated_events=0.25), "seems to hold rates"),
        ("log_risk_ratio", COUNTS.rename(columns={"treated_total": "n"}), "with treated_total="),
        ("log_rate_ratio", RATES.assign(control_exposure=0), "above zero"),
        ("hedges_g", MEANS.assign(control_sd=0), "no standard error in 'row 3'"),
        ("from_confidence_interval", {"lower": [2], "upper": [1]}, "more than the lower limit"),
        ("from_confidence_interval", {"lower": [1], "upper": [2], "estimate": [3]}, "inside the interval"),
    ],
)
def test_bad_studies_are_named(measure, table, message):
    with pytest.raises(hm.DataError, match=message):
        getattr(effect_sizes, measure)(table)


def test_missing_values_are_refused_unless_dropped():
    table = COUNTS.assign(control_events=[11, None, 0, 7, 9, 372])
    with pytest.raises(hm.DataError, match="'control_events', row 1"):
        effect_sizes.log_odds_ratio(table)
    with pytest.warns(UserWarning, match="Dropped 1 of 6"):
        result = effect_sizes.log_odds_ratio(table, missing="drop")
    assert_allclose(result["estimate"], effect_sizes.log_odds_ratio(COUNTS).drop(1)["estimate"])
    assert result.index.tolist() == [0, 2, 3, 4, 5]


def test_a_file_with_a_total_goes_from_counts_to_a_forest_plot(tmp_path):
    table = COUNTS.assign(trial=["007", "8", "9", "10", "11", "12"], dose=[0.5, 1, 1.5, 2, 2.5, 3])
    with_total = pd.concat([table, COUNTS.sum().to_frame().T.assign(trial="Total")])
    with_total.to_csv(tmp_path / "trials.csv", sep=";", decimal=",", index=False)
    with pytest.warns(UserWarning, match="line 8.*sum of the others"):
        studies = effect_sizes.log_risk_ratio(tmp_path / "trials.csv")
    pd.testing.assert_frame_equal(studies, effect_sizes.log_risk_ratio(table))

    exact = hm.normal_normal(studies, estimate="estimate", se="se", group="trial").exact()
    axes = hm.plots.forest(exact, scale="exp")
    assert "007" in [label.get_text() for label in axes.get_yticklabels()]
    plt.close(axes.figure)


def test_correlations_and_proportions_match_escalc():
    z = effect_sizes.fisher_z({"correlation": [0.3, -0.72], "total": [40, 9]})
    assert_allclose([z["estimate"], z["se"] ** 2], [[0.3095196042, -0.9076449833], [0.0270270270, 0.1666666667]], 1e-8)
    with pytest.warns(UserWarning, match="Added 0.5 .* 2 of 3"):
        logit = effect_sizes.logit_proportion({"events": [4, 0, 9], "total": [30, 12, 9]}, add=0.5)
    assert_allclose(logit["estimate"], [-1.8718021769, -3.2188758249, 2.9444389792])
    assert_allclose(logit["se"] ** 2, [0.2884615385, 2.08, 2.1052631579])
    with pytest.raises(hm.DataError, match="strictly between"):
        effect_sizes.fisher_z({"correlation": [0.3, 1], "total": [40, 9]})


def trials(count, sizes, risks, rng):
    columns = {}
    for arm, size, risk in zip(effect_sizes.ARMS, sizes, risks, strict=True):
        columns |= {f"{arm}_events": rng.binomial(size, risk, count), f"{arm}_total": size}
    return pd.DataFrame(columns)


@pytest.mark.parametrize("measure", ["log_odds_ratio", "log_risk_ratio", "risk_difference", "log_rate_ratio"])
def test_counts_that_would_mislead_are_refused_with_a_call_that_runs(measure):
    function, rng = getattr(effect_sizes, measure), np.random.default_rng(0)
    data, balanced = (trials(1000, sizes, (0.02, 0.02), rng) for sizes in ((200, 1800), (1000, 1000)))
    if measure == "log_rate_ratio":
        data, balanced = (table.set_axis(RATES.columns, axis=1) for table in (data, balanced))
    assert len(function(balanced)) == len(function(data, add=0.5)) == 1000
    with pytest.raises(hm.DataError, match="too small") as refusal:
        function(data)
    call = re.search(r"hm\.two_arm\(.*?\)", str(refusal.value))[0]
    assert eval(call, {"hm": hm, "data": data[:5]}).family == "two_arm"


def test_sparse_proportions_are_sent_to_the_beta_binomial():
    events = np.random.default_rng(0).binomial(40, 0.03, 60)
    with pytest.raises(hm.DataError, match=r'too high.*hm.beta_binomial\(data, successes="died", trials="total"\)'):
        effect_sizes.logit_proportion(pd.DataFrame({"died": events, "total": 40}), events="died")


@pytest.mark.parametrize("measure", ["log_odds_ratio", "log_risk_ratio", "risk_difference"])
@pytest.mark.parametrize(("sizes", "risks"), [((300, 150), (0.01, 0.005)), ((100, 100), (0.05, 0.1))])
def test_the_estimated_bias_is_that_of_simulated_reviews(measure, sizes, risks):
    formula, rng, errors, estimated = getattr(effect_sizes, f"_{measure}"), np.random.default_rng(1), [], []
    truth = formula(np.array([risks[0], 1 - risks[0], risks[1], 1 - risks[1]]))[0]
    for _ in range(300):
        a, c = rng.binomial(sizes, risks, (40, 2)).T
        cells = np.array([a, sizes[0] - a, c, sizes[1] - c], float)
        estimate, variance = formula(sparse_counts.corrected(cells, 0.5))
        weights = 1 / (variance + sparse_counts._tau_squared(estimate, variance))
        errors.append(weights @ (estimate - truth) / np.sqrt(weights.sum()))
        estimated.append(sparse_counts.two_by_two_bias(cells, formula))
    gaps = np.subtract(errors, estimated)
    assert abs(gaps.mean()) < 3.5 * gaps.std() / np.sqrt(len(gaps)) < abs(np.mean(errors))
