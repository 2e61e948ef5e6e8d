"""Drives the bags from the host, side by side or in turn, and reports their epochs."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

import jax

from shardfit.algorithms import Fit, Report, StreamedProblem
from shardfit.nets.bag import Bag
from shardfit.nets.checks import check_net
from shardfit.nets.ensemble import Ensemble
from shardfit.nets.net import Net
from shardfit.nets.params import NetParams
from shardfit.nets.session import Session
from shardfit.parallel.compute import Compute, usable_cores
from shardfit.parallel.workers import Workers, engine_settings
from shardfit.threads import in_threads

log = logging.getLogger(__name__)

_BAGS_TO_A_CORE = 4  # with only one, cores would idle while an epoch's last bags finish


def train_nets(
    problem: StreamedProblem, params: NetParams, compute: Compute, report: Report | None = None
) -> Fit:
    """Trains on this process's devices."""
    fields = problem.fields
    check_net(params, None if fields.vector else fields.inputs, fields.target)
    workers = Workers.first(compute.workers, compute.device)
    threads = _count_threads(workers, compute)

    def ensemble(nets: Sequence[Net]) -> Ensemble:
        return Ensemble.of(nets, params.combine, fields.features)

    def advance(bag: Bag) -> None:
        with _settings(workers):
            bag.advance()

    def train(team: list[Bag]) -> None:
        while team := [bag for bag in team if not bag.is_done]:
            in_threads(advance, team, threads)
            for bag in team:
                if report:
                    errors = {
                        key: value for key, value in bag.history[-1].items() if key != "epoch"
                    }
                    report(bag.epoch, params.epochs, errors)
                if params.interim_every and bag.epoch % params.interim_every == 0:
                    name = f"bag-{bag.number}-epoch-{bag.epoch}"
                    problem.keep_interim(name, ensemble([bag.latest_net()]))

    with ExitStack() as files, _settings(workers):
        session = Session(problem, params, workers, files)
        sizes = "-".join(map(str, session.plan.design.sizes))
        log.info("Training %d net(s) of %s units, on %s.", params.bags, sizes, workers)
        bags = [Bag(session, params, problem.seed, index) for index in range(params.bags)]
        for team in [bags] if params.bags_together else [[bag] for bag in bags]:
            train(team)

    facts = {
        "parallel": {"mode": "data", "workers": len(workers)},
        "kept_epochs": [bag.kept_epoch for bag in bags],
    }
    history = [entry for bag in bags for entry in bag.history]
    return Fit(ensemble([bag.kept_net() for bag in bags]), facts, history)


def _count_threads(workers: Workers, compute: Compute) -> int:
    """Several workers must all take the bags in one order, or their collectives would cross."""
    return 1 if len(workers) > 1 else compute.threads or _BAGS_TO_A_CORE * usable_cores()


@contextmanager
def _settings(workers: Workers) -> Iterator[None]:
    with engine_settings(), jax.default_device(workers.devices[0]):
        yield
