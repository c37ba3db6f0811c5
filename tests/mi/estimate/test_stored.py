"""The stored runs of estimate_mi are complete, come from today's code, and are quoted rightly."""

import pytest

from mistlib import estimate_mi, mi, results

RUNS = results.load("estimate_accuracy").query("suite == 'beyond_normal'")
TASKS = mi.tasks.beyond_normal()


def test_no_task_is_left_out_or_counted_twice():
    for _, rows in RUNS.groupby(["method", "seed"]):
        assert sorted(rows["task"]) == sorted(TASKS)


def test_the_docstring_quotes_the_measured_coverage():
    quiet = RUNS[(RUNS["method"] == "auto") & RUNS["warnings"].isna()]
    coverage = quiet["truth"].between(quiet["low"], quiet["high"]).mean()
    assert f"held the truth in {coverage:.0%}" in mi.MIResult.__doc__


@pytest.mark.parametrize("name", ["bimodal", "additive-0.1", "student-1-nu1"])
def test_a_stored_run_can_be_repeated(name):
    (row,) = RUNS.query("task == @name and method == 'auto' and seed == 0").itertuples()
    sample = TASKS[name].sample([row.rows], seed=1000 + list(TASKS).index(name))
    assert estimate_mi(**sample, device="cpu").value == pytest.approx(row.estimate, abs=1e-3)
