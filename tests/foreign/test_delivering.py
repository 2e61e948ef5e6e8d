"""A model's files go into the user's folders, and nothing of the user's is lost."""

import pytest
from foreign_jobs import faults, write_request
from helpers import make_table, write_job

from shardfit.cli import main
from shardfit.errors import InputError
from shardfit.foreign.delivering import deliver
from shardfit.storage.store import Folder


def contents(folder):
    return {
        x.name: x.read_bytes()
        for x in folder.rglob("*")
        if x.is_file() and ".shardfit" not in x.parts
    }


def test_a_rerun_replaces_only_our_files(tmp_path):
    (tmp_path / "notes.txt").write_bytes(b"mine")
    (tmp_path / "model9.nn").write_bytes(b"mine")
    deliver({"model1.nn": b"1", "model2.nn": b"2", "model3.nn": b"3"}, [str(tmp_path)] * 2)
    (tmp_path / "model3.nn").write_bytes(b"mine")
    deliver({"model1.nn": b"new"}, [str(tmp_path)])
    mine = dict.fromkeys(["notes.txt", "model9.nn", "model3.nn"], b"mine")
    assert contents(tmp_path) == mine | {"model1.nn": b"new"}
    assert {x.name for x in (tmp_path / ".shardfit").iterdir()} == {"delivered.json", "receipts"}


def test_a_fault_in_one_folder_leaves_all_as_they_were(tmp_path, monkeypatch):
    folders = [str(tmp_path / "a"), str(tmp_path / "b")]
    deliver({"model1.nn": b"old"}, folders)
    (tmp_path / "b" / "model2.nn").write_bytes(b"mine")
    with pytest.raises(InputError, match=r"holds 'model2\.nn', which shardfit did not write"):
        deliver({"model1.nn": b"new", "model2.nn": b"new"}, folders)

    def write(folder, name, content, usual=Folder.write):
        if folder.url.startswith(folders[1]):
            raise OSError("no space left")
        usual(folder, name, content)

    monkeypatch.setattr(Folder, "write", write)
    with pytest.raises(OSError, match="no space"):
        deliver({"model1.nn": b"new"}, folders)
    assert [(tmp_path / name / "model1.nn").read_bytes() for name in "ab"] == [b"old", b"old"]
    assert not list(tmp_path.rglob("new-*"))


def test_a_delivery_that_was_cut_short_can_be_done_again(tmp_path, monkeypatch):
    deliver({"a": b"old", "b": b"old"}, [str(tmp_path)])

    def move(storage, source, target):
        if target.endswith("/b"):
            raise KeyboardInterrupt
        (tmp_path / source).replace(target)

    with monkeypatch.context() as patch:
        patch.setattr("fsspec.implementations.local.LocalFileSystem.mv", move)
        with pytest.raises(KeyboardInterrupt):
            deliver({"a": b"new", "b": b"new"}, [str(tmp_path)])
    deliver({"a": b"newer", "b": b"newer"}, [str(tmp_path)])
    assert contents(tmp_path) == {"a": b"newer", "b": b"newer"}


def test_files_in_the_way_are_found_before_training(tmp_path, capsys):
    request = write_request(tmp_path)
    (tmp_path / "local").mkdir()
    (tmp_path / "local" / "model2.nn").write_bytes(b"Shifu's")
    (line,) = faults(request)
    assert line.startswith(f"pathModelsLocal: {tmp_path}/local holds 'model2.nn'")
    deliver_keys = {"to": "local", "layout": "dtrain"}
    job = write_job(tmp_path, make_table(n_rows=50), deliver=deliver_keys)
    assert faults(job) == ["deliver.layout is dtrain, which does not suit gbt."]
    assert main(["check", str(job), "--set", "model={algorithm: nn, bags: 2}"]) == 2
    assert "deliver.to: " in capsys.readouterr().err
