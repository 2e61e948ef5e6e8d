"""One random table gives the same results from every format and dtype, whole or in parts."""

import unicodedata
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import THOROUGH, write_job

import shardfit
from shardfit import GBTClassifier
from shardfit.batch_scoring.scoring import score_files

N_ROWS, LONG, CODE = 600, 10**17, 99999999
FEATURES = ["code", "town", "amount", "income", "day", "active"]


def random_table(random):
    def pick(*values):
        return random.choice(np.array(values, object), N_ROWS)

    table = pd.DataFrame(
        {
            "id": [str(LONG + n) for n in range(N_ROWS)],  # as text, which a workbook needs
            "customer": 1000 + random.integers(150, size=N_ROWS),
            "code": pick(7, 8, 12, 100, -1).astype(int),
            "town": pick("Zürich", "Bern", "São Paulo", None),
            "amount": random.integers(4000, size=N_ROWS) / 4,
            "income": pick(CODE - 1, CODE, 100, 2000, 30000).astype(int),
            "day": pd.to_datetime(random.integers(19000, 19100, N_ROWS), unit="D"),
            "active": random.random(N_ROWS) < 0.5,
        }
    )
    signal = (
        (table.code == 8)
        + (table.town == "Bern") * 1.0
        + (table.income == CODE)
        + table.amount / 1000
    )
    return table.assign(y=np.where(signal + random.normal(0, 0.5, N_ROWS) > 1.4, "fraud", "clean"))


def restored(table, random):
    """The same values, each column as some other tool would hold it."""
    nfd = table.town.map(lambda text: unicodedata.normalize("NFD", text), na_action="ignore")
    choices = {
        "customer": [table.customer.astype(x) for x in ("int32", "float64", "float32", "str")],
        "code": [table.code.astype(x) for x in ("int8", "float64", "str", "category")],
        "town": [table.town.astype("category"), table.town + "  ", nfd],
        "amount": [table.amount, table.amount.astype("float32")],
        "income": [table.income, table.income.astype(float)],
        "day": [table.day, table.day.dt.date, table.day.astype(str)],
        "active": [table.active, table.active.astype("boolean")],
        "y": [table.y, table.y.str.title(), table.y.astype("category")],
    }
    return table.assign(**{name: own[random.integers(len(own))] for name, own in choices.items()})


WRITERS = {
    "csv": lambda table, path: table.to_csv(path, index=False),
    "xlsx": lambda table, path: table.to_excel(path, index=False),
    "jsonl": lambda table, path: table.to_json(
        path, orient="records", lines=True, date_format="iso"
    ),
    "parquet": lambda table, path: table.astype({"id": "int64"}).to_parquet(path, index=False),
}


def write(folder, table, suffixes, random):
    folder.mkdir(parents=True)
    cuts = [0, *sorted(random.choice(range(20, N_ROWS, 20), len(suffixes) - 1, False)), N_ROWS]
    for at, suffix in enumerate(suffixes):
        WRITERS[suffix](restored(table[cuts[at] : cuts[at + 1]], random), folder / f"{at}.{suffix}")


def psi_of(model):
    return {field.name: field.statistics["psi"] for field in model._fields.features}


@pytest.mark.parametrize("seed", range(4 if THOROUGH else 1))
def test_every_format_gives_the_same_rows_split_digest_scores_and_psi(
    tmp_path, run_job, quick_fits, seed
):
    random = np.random.default_rng(seed)
    table = random_table(random)
    data = {
        "train": "rows",
        "group": "customer",
        "filter": f"code != 7 and id != {LONG + 300} and town != 'São Paulo' or amount < 100",
        "missing": [-1, CODE],
        "categorical": ["code"],
        "ignore": ["id"],
    }
    forms = [*([x] for x in WRITERS), *([x] * 3 for x in WRITERS), random.permutation([*WRITERS])]
    found = []
    for at, suffixes in enumerate(forms):
        write(rows := tmp_path / str(at) / "rows", table, suffixes, random)
        result = run_job(write_job(rows.parent, data=data, export=[], name=f"form-{at}"))
        model = shardfit.load(result["model"])
        drift = score_files(result["model"], rows, rows.parent / "scores.csv")["drift"]
        scores = model.score(rows).score.tolist()
        assert model.score(restored(table, random)).score.tolist() == scores
        facts = [result[key] for key in ("rows", "left_out", "digest", "metrics")]
        found.append([*facts, psi_of(model), drift, scores])
        assert found[-1] == found[0], suffixes
    assert found[0][3]["valid"]["auc"] > 0.75


@pytest.mark.parametrize("seed", range(4 if THOROUGH else 1))
def test_an_estimator_learns_from_a_frame_what_a_job_does_from_its_file(
    tmp_path, run_job, quick_fits, seed
):
    random = np.random.default_rng(seed)
    table = random_table(random)
    table.loc[::9, "town"] = "N/A"
    data = {"valid": 0, "categorical": ["code"], "ignore": ["id", "customer"]}
    result = run_job(write_job(tmp_path, table, data, export=[]))
    expected = shardfit.load(result["model"]).score(Path(tmp_path, "train.csv")).score.tolist()
    for _ in range(6):
        estimator = GBTClassifier(rounds=10, categorical=["code"])
        estimator.fit(restored(table, random)[FEATURES], table.y)
        assert estimator.digest_ == result["digest"]
        assert estimator.predict_proba(restored(table, random)[FEATURES])[:, 1].tolist() == expected
