"""shardfit clean: what it removes, and above all what it leaves."""

import os
from pathlib import Path

import pytest
from helpers import make_table, wait_for, write_job

from shardfit.cli import main
from shardfit.parallel.launching import MARKER, shared_scratch
from shardfit.storage import cleaning, leases
from shardfit.storage.cache import Step, run_cached
from shardfit.storage.cleaning import clean
from shardfit.storage.filesystems import filesystem
from shardfit.storage.store import Draft, Folder

DAY = 86_400


@pytest.fixture
def cache(tmp_path):
    return Folder(str(tmp_path / "runs" / "cache"))


def step(name, during=lambda draft: None):
    def run(draft):
        draft.write("shard", b"rows")
        during(draft)
        return {}

    return Step(name, run, "code", {}, {})


def checkpoint(cache, of):
    draft = Draft(cache / "checkpoints" / of.key, "round-7")
    draft.write("state", b"state")
    return draft.finish()


def files(folder):
    return set(filesystem(folder.url).find(folder.url))


def let_pass(folder, seconds):
    for path in files(folder):
        then = os.stat(path).st_mtime - seconds
        os.utime(path, (then, then))


def test_old_results_drafts_and_checkpoints_go_and_one_that_was_used_again_stays(cache):
    used, unused = (run_cached(step(name), cache, "job") for name in ("prepare", "bin"))
    Draft(cache / "prepare", used.key).write("shard", b"of a killed run")
    checkpoint(cache, step("train"))
    let_pass(cache, 15 * DAY)
    assert run_cached(step("prepare"), cache, "job").cached

    before = files(cache)
    planned = clean(cache, 14 * DAY, dry_run=True).removed
    assert sorted(entry.kind for entry in planned) == ["checkpoint", "draft", "result"]
    assert files(cache) == before

    assert clean(cache, 14 * DAY).removed == planned
    assert not any(Path(entry.folder.url).exists() for entry in planned)
    assert unused.folder in [entry.folder for entry in planned]
    assert (cache / "checkpoints").children("") == []
    assert len((cache / "leases").children("")) == 1
    assert used.folder.damage() is None


@pytest.mark.parametrize("on_s3", [False, True])
def test_a_running_job_keeps_its_inputs_draft_and_checkpoints(cache, on_s3, request):
    if on_s3:
        cache = Folder(request.getfixturevalue("s3").new_folder())
    idle = run_cached(step("export"), cache, "job")

    def during(draft):
        checkpoint(cache, step("train"))
        with shared_scratch(cache) as scratch:
            done = clean(cache, 0)
            assert scratch.has(MARKER)
        assert [entry.folder for entry in done.removed] == [idle.folder]
        assert [x.kind for x in done.in_use] == ["checkpoint", "result", "draft", "draft"]

    with leases.leasing(cache):
        results = [run_cached(x, cache, "job") for x in (step("prepare"), step("train", during))]
    assert [result.folder.damage() for result in results] == [None, None]
    Draft(cache / "scratch", "passing").write(MARKER, b"of a killed run")
    assert len(clean(cache, 0).removed) == 4
    assert {Path(path).name for path in files(cache)} == {"last-job.json"}


def test_a_lease_is_renewed_while_its_run_lives_and_goes_stale_otherwise(cache, monkeypatch):
    with leases.leasing(cache):
        run_cached(step("prepare"), cache, "job")
        let_pass(cache, leases.STALE_AFTER + 1)
        assert clean(cache, 0).removed

    monkeypatch.setattr(leases, "RENEWED_EVERY", 0.01)
    cache = Folder(f"{cache.url}-2")
    with leases.leasing(cache):
        run_cached(step("prepare"), cache, "job")
        (lease,) = Path(cache.url).glob("leases/*.json")
        os.utime(lease, (0, 0))
        wait_for(lambda: os.stat(lease).st_mtime)
        assert not clean(cache, 0).removed


def test_a_result_that_a_run_takes_during_the_cleaning_stays(cache, monkeypatch):
    result, remove = run_cached(step("prepare"), cache, "job"), cleaning._remove

    def after_a_run_has_found_it(*arguments):
        assert run_cached(step("prepare"), cache, "job").cached
        return remove(*arguments)

    monkeypatch.setattr(cleaning, "_remove", after_a_run_has_found_it)
    assert not clean(cache, 0).removed
    assert result.folder.damage() is None


def test_what_others_wrote_stays_however_often_it_is_cleaned(cache, tmp_path):
    result = run_cached(step("prepare"), cache, "job").folder
    theirs = [cache.path("notes"), cache.path("prepare/mine/a"), cache.path("leases/b.json")]
    theirs += [result.path("notes"), cache.path(f"models/{result.name}/model.json")]
    theirs += [str(tmp_path / "elsewhere" / "c")]
    for path in map(Path, theirs):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("theirs")
    (Path(cache.url) / "bin").mkdir()
    (Path(cache.url) / "bin" / result.name).symlink_to(tmp_path / "elsewhere")
    later = cache / "train" / result.name
    later.write("manifest.json", b'{"format": 99}')

    assert [len(clean(cache, 0).removed) for _ in range(2)] == [1, 0]
    assert all(Path(path).read_text() == "theirs" for path in theirs)
    assert later.has("manifest.json")
    assert not result.has("shard")


def test_the_command_empties_the_cache_and_the_published_model_still_scores(tmp_path, run, capsys):
    import shardfit

    job = str(write_job(tmp_path, table := make_table(n_rows=200), model={"rounds": 2}))
    run(job)
    kept, cache = files(Folder(f"{tmp_path}/runs/job")), f"{tmp_path}/runs/cache"
    for options, expected in [
        ([], f"There is nothing to remove from {cache}."),
        (["--older-than", "0", "--dry-run"], "Would remove "),
        (["--older-than", "0"], "Removed "),
    ]:
        assert main(["clean", job, *options]) == 0
        assert capsys.readouterr().out.splitlines()[-1].startswith(expected)
    assert not list(Path(cache).glob("*/*/*"))
    assert files(Folder(f"{tmp_path}/runs/job")) == kept
    assert len(shardfit.load(tmp_path / "runs/job").score(table)) == 200
    assert main(["clean", job, "--older-than", "-1"]) == 2
