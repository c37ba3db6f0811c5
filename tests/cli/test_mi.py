import json
import math

import numpy as np
import pandas as pd
import pytest

from mistlib import estimate_mi

QUICK = ("--method", "KSG")


@pytest.fixture
def table(cli):
    """t.csv: `near` and `far` tell 0.51 and 0.14 nats about y; `far` only by way of `near`."""
    rng = np.random.default_rng(0)
    y, e1, e2, noise = rng.normal(size=(4, 600))
    near = 0.8 * y + 0.6 * e1
    frame = pd.DataFrame({"noise": noise, "far": 0.625 * near + 0.78 * e2, "near": near, "y": y})
    frame = frame.round(5).assign(kind=rng.choice(["a", "b"], 600))
    frame.to_csv("t.csv", index=False)
    return frame


def test_json_holds_the_librarys_result(cli, table):
    printed = json.loads(cli("mi", "t.csv", "--x", "near,kind", "--y", "y", "--json").out)
    result = estimate_mi(table[["near", "kind"]], table[["y"]], seed=0)
    for field in ("value", "bits", "stderr", "interval", "p_value", "method", "n_rows"):
        assert printed[field] == pytest.approx(getattr(result, field))
    assert printed["warnings"] == list(result.warnings)
    assert printed["value"] == pytest.approx(0.51, abs=0.1)


def test_a_file_from_a_german_spreadsheet_gives_the_same_result(cli, table):
    text = table.rename(columns=str.upper).to_csv(index=False, sep=";", decimal=",")
    with open("de.csv", "w", encoding="utf-16", newline="\r\n") as file:
        file.write("Messung März\n\n" + text.replace("\r", ""))
    clean, german = (
        cli("mi", f, "--x", "near", "--y", "y", *QUICK).out for f in ("t.csv", "de.csv")
    )
    assert german.lower() == clean.lower()


def test_bits_and_given(cli, table):
    args = ("mi", "t.csv", "--x", "far", "--y", "y", *QUICK)
    nats = json.loads(cli(*args, "--json").out)["value"]
    assert f"{nats / math.log(2):.3f}" in cli(*args, "--bits").out
    given = json.loads(cli(*args, "--given", "near", "--json").out)
    assert given["given"] == ["near"] and abs(given["value"]) < 0.05 < nats


def test_ranking_names_the_columns_that_it_leaves_out(cli, table):
    table.assign(
        name=[f"row {i}" for i in table.index], typo=["1o", *table.far[1:]], empty=np.nan
    ).to_csv("t.csv", index=False)
    run = cli("mi", "t.csv", "--y", "y", "--ignore", "kind", "--json", *QUICK)
    assert [result["x"] for result in json.loads(run.out)] == [["near"], ["far"], ["noise"]]
    name, typo, empty = run.err.splitlines()
    assert "different text" in name and "row 2 has '1o'" in typo and "no values" in empty


def test_dropped_rows_are_reported_once(cli, table):
    table.loc[:16, "near"] = np.nan
    table.to_csv("t.csv", index=False)
    run = cli("mi", "t.csv", "--x", "near", "--y", "y", *QUICK)
    assert "17" in run.out.split("Warning (near)")[1] and run.err == ""


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ("gone.csv --y y", "gone.csv: No such file"),
        (". --y y", "Is a directory"),
        ("t.csv", "required: --y"),
        ("t.csv --y y --x nera", "no column 'nera'; its columns are 'noise', 'far', 'near'"),
        ("t.csv --y y --x near --method best", "'best'"),
        ("t.csv --y y --method best", "'best'"),
        ("t.csv --y y,noise,far,near,kind", "no other column"),
    ],
)
def test_errors_are_one_line(cli, table, args, message):
    assert message in cli.error("mi", *args.split())
