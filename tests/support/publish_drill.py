"""The fault drill's part for publishing, where a random moment would seldom find a weak spot.

A job has two good versions. Its pointer or its live model is damaged, and a run or a person's
command is killed, or finds the disk full, at a chosen write. Every step before is in the cache.
"""

import errno
import json
import os
import shutil
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

import pytest
from helpers import make_table, write_job

import shardfit
from shardfit.errors import DiskFullError, InputError
from shardfit.job.loading import load_job
from shardfit.publishing import versions
from shardfit.steps.pipeline import Pipeline

# The poor model meets no rule but the one that needs the live model, as in "none is published".
JOBS = {
    "first": "model.learning_rate=0.1",
    "second": "model.learning_rate=0.2",
    "third": "model.learning_rate=0.3",
    "poor": "data.ignore=[amount, city, age, gappy]",
}
STOPS = "killed before", "killed after", "disk full"
HARMS = {
    "deleted": lambda content: None,
    "emptied": lambda content: b"",
    "cut": lambda content: content[: len(content) // 2],
    "newline": lambda content: content + b"\n",
    "altered": lambda content: content.replace(b"models/", b"models/x")[:-2] + b"?\n",
}


class Killed(BaseException):
    """No handler of errors runs for it."""


class PublishDrill:
    def __init__(self, folder):
        make_table(seed=1).to_csv(folder / "test.csv", index=False)
        keys = {"export": [], "gate": {"max_loss": 0.05}, "cache": "cache"}
        self._file = write_job(folder, make_table(), {"test": "test.csv"}, **keys)
        self._jobs = {name: load_job(self._file, [change]) for name, change in JOBS.items()}
        self._folder, self._start = folder / "runs/job", folder / "start"
        self._pointer, self._at_kill = self._folder / "published.json", folder / "at kill"
        self.unbroken = {}
        for name, job in self._jobs.items():
            self.unbroken[name] = Pipeline().run(job)
            if name == "second":
                shutil.copytree(self._folder, self._start)
        outcomes = [result["outcome"] for result in self.unbroken.values()]
        assert outcomes == ["published"] * 3 + ["refused"]
        self._names = {result["version"]: name for name, result in self.unbroken.items()}
        self.reset()

    def reset(self):
        _replace_folder(self._folder, self._start)
        self._have_been_live = ["first", "second"]

    def damage(self, draw):
        models = list(self._folder.glob(f"models/{self._version(self._have_been_live[-1])}*"))
        files = sorted(path for model in models for path in model.glob("[!.]*"))
        path = self._pointer if draw.random() < 0.5 or not files else draw.choice(files)
        if path != self._pointer and draw.random() < 0.15:
            shutil.rmtree(path.parent)
        elif path.exists():
            content = HARMS[draw.choice([*HARMS])](path.read_bytes())
            path.unlink() if content is None else path.write_bytes(content)
        self.check()

    def act(self, action, stop=None, at=None):
        """Runs a job, or rolls back. Returns whether there was a write number `at` to stop it."""
        with self._watching(stop, at) as struck, suppress(Killed, DiskFullError):
            if action == "rollback":
                with suppress(InputError):  # there may be no whole version to go back to
                    versions.roll_back(self._jobs["first"].folder, "")
            else:
                Pipeline().run(self._jobs[action])
        if struck and stop != "disk full":  # a killed process tidies nothing up
            _replace_folder(self._folder, self._at_kill)
        self.check()
        return bool(struck)

    def kill_a_process(self, action, at):
        """As `act` with "killed before", but by SIGKILL. Returns the files that are left."""
        script = [sys.executable, __file__, self._file, JOBS[action], self._folder, str(at)]
        assert subprocess.run(script, timeout=300).returncode == -signal.SIGKILL
        if (name := self._pointed_to()) != self._have_been_live[-1]:
            self._have_been_live.append(name)
        self.check()

    def check(self):
        assert "poor" not in self._have_been_live
        if not (live := self._pointed_to()):
            return  # it is damaged, and until a run restores it nothing can be loaded
        assert live == self._have_been_live[-1]
        listed = {self._names[x.name]: x for x in versions.versions(self._jobs["first"].folder)}
        for name, version in listed.items():
            assert (version.status == "published") <= (name == live)
            assert bool(version.last_published) == (name in self._have_been_live)
        with suppress(InputError):  # the model is damaged
            assert shardfit.load(self._folder).digest == self.unbroken[live]["digest"]
            assert listed[live].status == "published"
            assert listed[live].last_published == max(
                x.last_published or "" for x in listed.values()
            )

    def rerun(self):
        """The third job ends as if nothing had happened, once a damaged model is restored."""
        self.act("poor")
        for name in dict.fromkeys(reversed(self._have_been_live)):
            self.act("third")
            if self._pointed_to() == "third":
                break
            self.act(name)
        self.act("third")
        assert shardfit.load(self._folder).digest == self.unbroken["third"]["digest"]

    def shape(self):
        """How many files of each name there are, whatever the random parts of their paths."""
        paths = [path for path in self._folder.rglob("*") if path.is_file()]
        return sorted("record" if x.parent.name == "history" else x.suffix or x.name for x in paths)

    def _version(self, name):
        return self.unbroken[name]["version"]

    def _pointed_to(self):
        with suppress(OSError, ValueError, KeyError):
            return self._names[Path(json.loads(self._pointer.read_text())["model"]).name[:8]]
        return None

    @contextmanager
    def _watching(self, stop, at):
        """Every write ends in a rename."""
        writes, struck, usual = count(), [], os.replace

        def kill():
            struck.append(_replace_folder(self._at_kill, self._folder))
            raise Killed

        def replace(source, target):
            if not Path(target).is_relative_to(self._folder):
                return usual(source, target)
            is_due = next(writes) == at or bool(struck)
            if is_due and stop == "disk full":
                struck.append(target)
                raise OSError(errno.ENOSPC, "No space left on device")
            if is_due and stop == "killed before":
                kill()
            usual(source, target)
            if Path(target) == self._pointer:
                self._have_been_live.append(self._pointed_to())
            return kill() if is_due else None

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(os, "replace", replace)
            yield struck


def _replace_folder(folder, source):
    shutil.rmtree(folder, ignore_errors=True)
    return shutil.copytree(source, folder)


def _run_until_killed(job_file, change, folder, at):
    writes, usual = count(), os.replace

    def replace(source, target):
        if Path(target).is_relative_to(folder) and next(writes) == int(at):
            os.kill(os.getpid(), signal.SIGKILL)
        usual(source, target)

    os.replace = replace
    Pipeline().run(load_job(job_file, [change]))


if __name__ == "__main__":
    _run_until_killed(*sys.argv[1:])
