"""Folds part the training rows as the job's split would."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from reading import columns, prepare, row_numbers

from shardfit.data import shards
from shardfit.data.folds import Folds
from shardfit.data.shards import PreparedTable
from shardfit.errors import InputError
from shardfit.storage.store import Draft, Folder


def table_of(folder, n_rows=200, seed=0, **data):
    random = np.random.default_rng(seed)
    rows = pd.DataFrame({"x": np.arange(n_rows), "y": (random.random(n_rows) < 0.2).astype(int)})
    rows["day"] = random.geometric(0.1, n_rows)
    rows["shop"] = random.choice([*"abcdefghijklmnopqrstuvwxyz", None], n_rows)
    rows["w"] = random.integers(1, 4, n_rows)
    return prepare(folder, rows.to_csv(index=False), **data)[0]


def written(table, folds, folder):
    for fold in range(folds.count):
        draft = Draft(Folder(str(folder)), "fold")
        folds.write(table, fold, draft)
        yield PreparedTable.open(draft.finish())


def sides(table, folds, folder):
    for fold in written(table, folds, folder):
        yield (pd.DataFrame(columns(fold, name)) for name in ("train", "valid"))


@settings(max_examples=10)
@given(st.integers(2, 7), st.integers(60, 300), st.integers(0, 99))
def test_each_kind_of_fold_keeps_its_rule(tmp_path_factory, count, n_rows, seed):
    folder = tmp_path_factory.mktemp("folds")
    table = table_of(folder, n_rows, seed, time="day", group="shop")
    held = {}
    for split in ("random", "group", "time"):
        held[split] = []
        for train, valid in sides(table, Folds(count, split, False, seed), folder):
            held[split].append(valid)
            assert not {*train.x} & {*valid.x}
            assert split == "time" or len(train) + len(valid) == n_rows
            assert split != "group" or not {*train.shop.dropna()} & {*valid.shop}
            if split == "time":
                assert train.day.max() < valid.day.min()
                assert len(train) == sum(day < valid.day.min() for day in columns(table)["day"])
    for split, parts in held.items():
        every = pd.concat(parts).x
        assert every.is_unique
        assert len(every) == n_rows or split == "time"
    assert np.ptp([len(x) for x in held["random"]]) <= 1
    assert np.ptp([x.y.sum() for x in held["random"]]) <= 1
    assert held["time"][-1].day.max() == max(columns(table)["day"])


def test_folds_do_not_depend_on_the_shards_and_leave_held_out_rows_alone(tmp_path, monkeypatch):
    def held_out(folder):
        table = table_of(folder, 3000, valid=0.2, test="train.csv")
        folds = list(written(table, Folds(3, "random", False, 0), folder))
        assert {tuple(fold.shards) for fold in folds} == {("train", "valid")}
        numbers = [row_numbers(fold, "valid") for fold in folds]
        assert sorted(np.concatenate(numbers)) == row_numbers(table)
        return len(table.shards["train"]), numbers

    whole = held_out(tmp_path / "a")
    monkeypatch.setattr(shards, "_SHARD_CELLS", 1)
    assert (whole[0], held_out(tmp_path / "b")) == (1, (3, whole[1]))


def test_separate_groups_leaves_out_the_held_out_rows_of_groups_that_train(tmp_path):
    table = table_of(tmp_path, 60, time="day", group="shop", split="time")
    for train, valid in sides(table, Folds(2, "time", True, 0), tmp_path):
        assert not {*train.shop.dropna()} & {*valid.shop}


def test_a_class_of_one_row_always_trains(tmp_path):
    rows = "".join(f"{x},{'rare' if x == 7 else 'ab'[x % 2]}\n" for x in range(30))
    table, _ = prepare(tmp_path, f"x,y\n{rows}")
    assert all(7 in {*train.x} for train, _ in sides(table, Folds(3, "random", False, 0), tmp_path))


@pytest.mark.parametrize("weight", [None, "w"])
def test_down_sampled_rows_stand_for_as_many_when_held_out(tmp_path, weight):
    table = table_of(tmp_path, negative_sample=0.25, weight=weight)

    def weights(table, name):
        return {
            n: w for x in table.read(name) for n, w in zip(x.numbers, table.weights(x), strict=True)
        }

    for fold in written(table, Folds(2, "random", False, 0), tmp_path):
        assert weights(fold, "train") | weights(fold, "valid") == weights(table, "train")
        assert fold.features == table.features


@pytest.mark.parametrize(
    ("split", "what"),
    [("random", "rows"), ("group", "groups in 'shop'"), ("time", "times in 'day'")],
)
def test_too_many_folds_are_refused(tmp_path, split, what):
    table = table_of(tmp_path, 40, time="day", group="shop")
    with pytest.raises(InputError, match=f"search.folds is 50, .* too few {what}"):
        list(written(table, Folds(50, split, False, 0), tmp_path))
