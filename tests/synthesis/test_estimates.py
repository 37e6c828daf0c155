"""Intervals from a release, and the comparison with real rows."""

import json

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy.special import expit

import fl_dp
from support import COLUMNS, command, patients
from synthesis_support import small_integers, synthesise, table_study

FLAGS = small_integers(["exposed", "ill"], 2)


def exposures(rows, random):
    exposed = random.random(rows) < 0.3
    ill = random.random(rows) < expit(-1 + 0.8 * exposed)
    return pd.DataFrame({"exposed": exposed, "ill": ill}).astype(int)


def test_intervals_cover_where_those_of_the_synthetic_rows_do_not(tmp_path):
    random, scores, naive = np.random.default_rng(0), [], []
    for trial in range(30):
        source = table_study(FLAGS, epsilon=0.2, method="mst")
        release = fl_dp.run(source, tmp_path / str(trial), exposures(3_000, random), seed=trial)
        (share,) = fl_dp.estimate(release, proportion="ill=1", where="exposed=1").terms
        slope = fl_dp.estimate(release, outcome="ill", predictors="exposed").terms[1]
        truths = ((share, expit(-0.2)), (slope, 0.8))
        scores.append([(t.value - truth) / (t.high - t.low) * 2 * 1.96 for t, truth in truths])
        naive.append((share.synthetic - expit(-0.2)) / np.sqrt(0.25 / 900))
    spreads = np.sqrt(np.mean(np.square(scores), axis=0))
    assert (spreads > 0.6).all()
    assert (spreads < 1.3).all()
    assert np.std(naive) > 1.7


def test_with_little_noise_a_regression_is_that_of_the_real_rows(tmp_path):
    real, names = patients(20_000), ["age", "stay", "ward", "readmitted"]
    release, _ = synthesise(tmp_path, {name: COLUMNS[name] for name in names}, real, 8.0)
    rows = real.assign(y=(real["readmitted"] == "yes").astype(int), stay=real["stay"].astype(float))
    peers = {
        "readmitted": smf.logit("y ~ age + stay", rows).fit(disp=False),
        "stay": smf.ols("stay ~ C(ward, levels=['medical', 'surgical', 'icu']) + age", rows).fit(),
    }
    for outcome, predictors in (("readmitted", ["age", "stay"]), ("stay", ["ward", "age"])):
        found, peer = (
            fl_dp.estimate(release, outcome=outcome, predictors=predictors),
            peers[outcome],
        )
        assert not found.warnings
        for term, value, error in zip(found.terms, peer.params, peer.bse, strict=True):
            assert term.low < value < term.high
            assert 0.85 < (term.high - term.low) / (2 * 1.96 * error) < 4
    assert [term.name for term in found.terms] == ["intercept", "ward=surgical", "ward=icu", "age"]


def test_columns_that_were_never_measured_together_get_a_warning(tmp_path):
    release, _ = synthesise(
        tmp_path, FLAGS, exposures(3_000, np.random.default_rng(0)), method="independent"
    )
    assert not fl_dp.estimate(release, proportion="ill=1").warnings
    for question in (
        {"proportion": "ill=1", "where": "exposed=1"},
        {"outcome": "ill", "predictors": ["exposed"]},
    ):
        (warning,) = fl_dp.estimate(release, **question).warnings
        assert '"exposed" and "ill" were never measured together' in warning


def test_a_value_that_the_noise_hides_gets_an_interval_with_room_for_it(release):
    found = fl_dp.estimate(release, proportion="age<5")
    assert found.terms[0].high > max((patients(12_000)["age"] < 5).mean(), 0.005)
    assert "noise may hide" in found.warnings[0]


def test_the_released_error_bars_hold_the_true_counts(tmp_path):
    random = np.random.default_rng(0)
    real = pd.DataFrame({"a": random.choice(8, 60_000, p=np.arange(1, 9) / 36)})
    for name in "bcd":
        real[name] = (real["a"] + random.choice(8, 60_000, p=[0.44] + [0.08] * 7)) % 8
    release, _ = synthesise(tmp_path, small_integers(real, 8), real)
    scores = []
    for row in pd.read_csv(release.path / "marginals.csv", dtype=str).dropna().itertuples():
        axes = ((row.column, row.level), (row.by_column, row.by_level))
        inside = [real[name].between(int(level[0]), int(level[-1])) for name, level in axes]
        scores.append(
            (float(row.count) - np.logical_and(*inside).sum())
            / (float(row.high) - float(row.count))
        )
    assert len(scores) >= 192
    assert 0.75 < 1.96 * np.sqrt(np.mean(np.square(scores))) < 1.15


@pytest.mark.parametrize(
    ("question", "words"),
    [
        ({}, "either a proportion"),
        ({"proportion": "smoker=true", "outcome": "age"}, "either a proportion"),
        ({"outcome": "age"}, "1 to 10 predictors"),
        ({"outcome": "ward", "predictors": ["age"]}, "not just two classes"),
        ({"outcome": "age", "predictors": ["admitted"]}, "is a date"),
        ({"outcome": "age", "predictors": ["smokr"]}, 'Did you mean "smoker"'),
        ({"outcome": "age", "predictors": ["stay"], "where": "stay=3"}, "not determined"),
        ({"proportion": "smoker=true", "where": "age=0.001"}, "next to no rows"),
    ],
)
def test_a_bad_question_is_refused_by_name(release, question, words):
    with pytest.raises(fl_dp.FlDpError, match=words):
        fl_dp.estimate(release, **question)


def test_the_estimate_command(release):
    done = command("estimate", release.path, "--proportion", "smoker=true", "--json")
    assert json.loads(done.stdout)["terms"][0]["value"] == pytest.approx(0.3, abs=0.03)


def test_evaluation_tells_a_faithful_table_from_one_without_relations(release, tmp_path):
    real = patients(6_000, seed=5)
    alone, _ = synthesise(tmp_path, COLUMNS, patients(12_000), method="independent")
    good, bad = fl_dp.evaluate(release, real), fl_dp.evaluate(alone, real, target="readmitted")
    assert (good.private, good.rows, good.learning.target) == (False, 6_000, "readmitted")
    assert good.learning.trained_on_synthetic > good.learning.trained_on_real - 0.04
    assert bad.learning.trained_on_synthetic < 0.6 < bad.learning.trained_on_real
    assert good.correlations.mean_gap < bad.correlations.mean_gap / 2
    assert set(bad.correlations.worst[0].columns) == {"stay", "ward"}
    assert good.marginals[1].error < bad.marginals[1].error
    assert bad.marginals[1].error == pytest.approx(bad.marginals[1].if_independent, abs=0.05)
    assert fl_dp.evaluate(alone, real, target="age").learning.metric == "R²"
    assert fl_dp.evaluate(release, real[:5]).learning is None


def test_the_evaluate_command_marks_its_output_and_leaves_the_release_alone(release, tmp_path):
    patients(900).to_csv(tmp_path / "real.csv", index=False)
    done = command("evaluate", release.path, tmp_path / "real.csv")
    assert done.stdout.startswith("NOT PRIVATE: computed from 900 real rows"), done.stderr
    assert fl_dp.verify(release).private
    with pytest.raises(fl_dp.FlDpError, match="no rows"):
        fl_dp.evaluate(release, patients(0))
