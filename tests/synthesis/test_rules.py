"""Rules hold in every row, and conditions in every row that was asked for."""

import datetime

import numpy as np
import pandas as pd
import pytest

import fl_dp
from support import command
from synthesis_support import synthesise, table_study

DATE = {"type": "date", "min": "2020-01-01", "max": "2023-12-31"}
MONEY = {"type": "numeric", "min": 0, "max": 1e5, "decimals": 2}
COLUMNS = {
    "admitted": DATE,
    "discharged": DATE,
    "sex": {"type": "categorical", "values": ["f", "m"]},
    "pregnant": {"type": "boolean"},
    "age": {"type": "integer", "min": 0, "max": 100},
    "paid": MONEY,
    "billed": MONEY,
    "income": {"type": "categorical", "values": ["<=50K", ">50K"]},
}
RULES = [
    {"order": ["admitted", "discharged"]},
    {"order": ["paid", "billed"], "strict": True},
    {"never": {"sex": "m", "pregnant": True}},
    {"never": {"age": {"above": 54}, "pregnant": True}},
    {"filled": ["sex"]},
]


def stays(rows=30_000):
    random = np.random.default_rng(0)
    female, age = random.random(rows) < 0.5, random.integers(18, 90, rows)
    pregnant = (female & (age < 45) & (random.random(rows) < 0.4)) | (random.random(rows) < 0.01)
    admitted = pd.Series(np.datetime64("2020-01-01") + random.integers(0, 1400, rows))
    days = random.poisson(np.where(pregnant, 1, 6)) - 9 * (random.random(rows) < 0.01)
    billed = random.lognormal(7, 1, rows).round(2)
    return pd.DataFrame(
        {
            "admitted": admitted.mask(random.random(rows) < 0.05),
            "discharged": (admitted + pd.to_timedelta(days, "D"))
            .clip("2020-01-01")
            .mask(random.random(rows) < 0.1),
            "sex": pd.Series(np.where(female, "f", "m")).mask(random.random(rows) < 0.1),
            "pregnant": pregnant,
            "age": age,
            "paid": (billed * random.uniform(0.5, 1.01, rows)).round(2),
            "billed": billed,
            "income": np.where(random.random(rows) < age / 150, ">50K", "<=50K"),
        }
    )


def broken(rows):
    pregnant = rows["pregnant"].fillna(False).astype(bool)
    return {
        "dates": (rows["discharged"] < rows["admitted"]).sum(),
        "money": (rows["paid"] >= rows["billed"]).sum(),
        "sex": (pregnant & (rows["sex"] == "m")).sum(),
        "age": (pregnant & (rows["age"] > 54)).sum(),
        "blank": rows["sex"].isna().sum(),
    }


@pytest.fixture(scope="module")
def ruled(tmp_path_factory):
    return synthesise(
        tmp_path_factory.mktemp("rules"), COLUMNS, stays(), rules=RULES, id_column="stay"
    )


def test_rules_hold_though_real_rows_break_them(ruled):
    release, made = ruled
    assert all(broken(stays()).values())
    assert not any(broken(made).values())
    written = pd.read_csv(release.path / "synthetic.csv", parse_dates=["admitted", "discharged"])
    assert not any(broken(written).values())
    assert made["discharged"].max() <= pd.Timestamp("2023-12-31")
    assert made["stay"].tolist() == [f"synthetic-{n + 1}" for n in range(len(made))]


def test_the_days_between_ordered_dates_keep_their_shape_and_their_causes(ruled):
    made = ruled[1]
    days = (made["discharged"] - made["admitted"]).dt.days
    medians = days.groupby(made["pregnant"]).median()
    assert (medians[True], medians[False]) == (1, 6)
    assert days.quantile(0.97) <= 13
    blanks = made[["admitted", "discharged"]].isna()
    assert blanks.mean().tolist() == pytest.approx([0.05, 0.1], abs=0.02)
    assert blanks.all(axis=1).mean() < 0.02
    assert made["paid"].median() == pytest.approx(stays()["paid"].median(), rel=0.1)


@pytest.mark.parametrize("method", ["independent", "mst", "privmn"])
def test_rules_hold_under_heavy_noise_too(tmp_path, method):
    _, made = synthesise(tmp_path, COLUMNS, stays(300), 0.1, method=method, rules=RULES)
    assert not any(broken(made).values())


@pytest.mark.parametrize(
    ("where", "query"),
    [
        (["pregnant=true", "age>=30"], "pregnant and age >= 30"),
        (
            {"income": ">50K", "age": {"above": 70, "max": 73}},
            "income == '>50K' and 70 < age <= 73",
        ),
        (["income=>50K", "age=25", "age=80"], "income == '>50K' and age in (25, 80)"),
        (["sex!=m", "discharged="], "sex == 'f' and discharged.isna()"),
        ({"discharged": {"min": datetime.date(2023, 6, 1)}}, "discharged >= '2023-06-01'"),
        ("billed<700.5", "billed < 700.5"),
    ],
)
def test_a_conditional_sample_is_like_the_rows_that_meet_the_condition(ruled, where, query):
    release, made = ruled
    drawn, wanted = (
        fl_dp.sample(release, 20_000, where=where, seed=1),
        made.query(query, engine="python"),
    )
    assert len(drawn.query(query, engine="python")) == 20_000
    assert not any(broken(drawn).values())
    for column in ("age", "pregnant", "paid"):
        own = wanted[column].astype(float)
        assert drawn[column].astype(float).mean() == pytest.approx(own.mean(), abs=4.5 * own.sem())


@pytest.mark.parametrize(
    ("where", "words"),
    [
        (["sex=m", "pregnant=true"], "next to no such rows"),
        ("discharged<2020-01-01", "no value of the column fits"),
        ("sx=m", 'Did you mean "sex"'),
        ("sex=male", "not among the column's values"),
        ("sex>f", "no order"),
        ("age>old", "not a number"),
        ("age", "is no condition"),
        ({"age": {"minimum": 3}}, "unknown key"),
        (7, "A condition is"),
    ],
)
def test_a_bad_condition_is_refused_by_name(ruled, where, words):
    with pytest.raises(fl_dp.FlDpError, match=words):
        fl_dp.sample(ruled[0], 10, where=where)


def test_the_command_writes_parquet_under_a_condition(ruled, tmp_path):
    out = tmp_path / "old.parquet"
    done = command("sample", ruled[0].path, "--rows", 70, "--where", "age >= 80", "--out", out)
    assert done.returncode == 0, done.stderr
    assert (pd.read_parquet(out)["age"] >= 80).sum() == 70


@pytest.mark.parametrize(
    ("rules", "words"),
    [
        ([{"order": ["paid", "billed"]}, {"order": ["billed", "paid"]}], "in a circle"),
        ([{"order": ["age", "admitted"]}], "only one is a date"),
        ([{"order": ["sex", "age"]}], "no order"),
        ([{"order": ["age"]}], "two columns or more"),
        ([{"order": ["paid", "billed"], "filled": ["age"]}], "just one"),
        ([{"never": {"sex": "x"}}], "not among"),
        ([{"never": {"sex": {}}}], "names no value"),
        ([{"never": {"age": list(range(0, 100, 2))}}], "limit of 64 ends"),
        ([{"filled": ["ag"]}], 'Did you mean "age"'),
        ([{"never": {"sex": ["f", "m"]}}, {"filled": ["sex"]}], "no row was found"),
        (
            [
                {"order": ["age", "paid"]},
                {"never": {"age": {"max": 20}}},
                {"never": {"paid": {"min": 21}}},
                {"filled": ["age", "paid"]},
            ],
            "no row was found",
        ),
    ],
)
def test_bad_rules_are_refused_by_the_plan(rules, words):
    with pytest.raises(fl_dp.FlDpError, match=words):
        fl_dp.plan(table_study(COLUMNS, rules=rules))


def test_rules_that_leave_only_values_nobody_has_still_give_a_table(tmp_path):
    rules = [{"never": {"age": {"max": 97}}}, {"filled": ["age"]}]
    columns = {name: COLUMNS[name] for name in ("age", "sex")}
    assert synthesise(tmp_path, columns, stays(5_000), rules=rules)[1]["age"].min() >= 98


def test_a_rule_holds_at_a_bound_that_the_rounding_does_not_reach(tmp_path):
    columns = {"dose": {"type": "numeric", "min": 0.25, "max": 9, "decimals": 0}}
    real = pd.DataFrame({"dose": [0.25, 5] * 2_000})
    _, made = synthesise(tmp_path, columns, real, rules=[{"never": {"dose": {"max": 3}}}])
    assert made["dose"].min() > 3
