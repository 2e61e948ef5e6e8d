"""Runs the tasks of `spread` in this process, sent as they would be to a cluster's nodes."""

import cloudpickle

from shardfit.parallel import spread


def sent(value):
    return cloudpickle.loads(cloudpickle.dumps(value))


def pretend_to_be_on_a_cluster(patch):
    """Tasks share no memory with their caller. Returns a list that counts them."""
    pieces = []

    def add(tasks, piece):
        pieces.append(piece)
        return [sent(sent(tasks.task)(sent(piece)))]

    patch.setattr(spread, "_terms", object())
    patch.setattr(spread.Tasks, "__init__", lambda tasks, task: setattr(tasks, "task", task))
    patch.setattr(spread.Tasks, "add", add)
    patch.setattr(spread.Tasks, "finish", lambda _: iter(()))
    return pieces
