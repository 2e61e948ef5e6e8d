"""Under any fault, the poor model is never live, and the history agrees with the pointer."""

import random
import shutil
from itertools import count

import pytest
from helpers import thorough
from publish_drill import STOPS, PublishDrill

from shardfit.publishing.history import live_model
from shardfit.storage.store import Folder

pytestmark = [thorough, pytest.mark.usefixtures("quick_fits")]

_MOST_WRITES = 20


@pytest.fixture
def drill(tmp_path):
    return PublishDrill(tmp_path)


@pytest.mark.parametrize("stop", STOPS)
def test_a_stop_at_every_write(drill, stop):
    for action, least in (("third", 12), ("poor", 12), ("rollback", 2)):
        for at in count():
            drill.reset()
            if not drill.act(action, stop, at):
                break
            drill.rerun()
        assert least <= at <= _MOST_WRITES


@pytest.mark.parametrize("seed", range(3))
def test_a_hundred_faults_up_to_five_at_a_time(drill, seed):
    draw, n_faults = random.Random(seed), 0
    while n_faults < 100:
        drill.reset()
        if draw.random() < 0.3:
            n_faults += drill.act("rollback", draw.choice(STOPS), draw.randrange(2))
        for _ in range(draw.randint(1, 4)):
            if draw.random() < 0.5:
                drill.damage(draw)
                n_faults += 1
            else:
                action = draw.choice(["third", "poor"])
                n_faults += drill.act(action, draw.choice(STOPS), draw.randrange(_MOST_WRITES))
        drill.rerun()


def test_a_staged_kill_leaves_what_sigkill_does(drill):
    drill.act("third")
    drill.reset()
    for at in (3, 13, 14, 15):
        drill.act("third", "killed before", at)
        staged = drill.shape()
        drill.reset()
        drill.kill_a_process("third", at)
        assert drill.shape() == staged
        drill.rerun()
        drill.reset()


def test_a_move_that_never_happened_does_not_hide_that_the_live_model_is_gone(drill, tmp_path):
    for at in count():
        drill.reset()
        drill.act("third", "killed after", at)
        if len([*tmp_path.glob("runs/job/history/*.json")]) == 3:
            break
    shutil.rmtree(drill.unbroken["second"]["model"])
    drill.check()
    assert "is gone" in live_model(Folder(str(tmp_path / "runs/job"))).damage
    drill.rerun()
