"""fit: the parts of a model that is made of several fits, each through the cache."""

from dataclasses import dataclass, replace
from typing import Any

from shardfit.algorithms.interface import Fit, Part
from shardfit.algorithms.training import fit_files, fit_on_workers, read_fit
from shardfit.job.schema import Job
from shardfit.parallel.checkpoints import Checkpoints
from shardfit.parallel.progress import Report
from shardfit.parameters import checked
from shardfit.steps.bin import Binned
from shardfit.steps.code import code_of, code_version
from shardfit.steps.running import placement_of
from shardfit.steps.side_by_side import Mapper, Result, Room, on_one_worker, side_by_side
from shardfit.storage.cache import Step, run_cached
from shardfit.storage.store import Draft


def fit_in_parts(job: Job, binned: Binned, mapper: Mapper, report: Report) -> Fit:
    chosen = job.algorithm

    def report_round(number: int, _: int, metrics: dict[str, float]) -> None:
        report(0, 1, {"round": number} | metrics)

    def read(result: Result) -> Fit:
        folder = result.folder
        return read_fit(chosen, {name: folder.read(name) for name in folder.manifest()["files"]})

    def fit_parts(parts: list[Part]) -> list[Fit]:
        if len(parts) == 1:
            return [read(PartFit(parts[0], None, report_round).run(job, binned))]
        room, fits = Room.of(job, binned, len(parts), placement_of(job).compute.workers), []
        with side_by_side(room, mapper) as map_fits:
            wanted = [PartFit(part, room.threads) for part in parts]
            for result in map_fits([job] * len(parts), binned, wanted):
                fits.append(read(result()))
                report(len(fits), len(parts), {"rounds": len(fits[-1].history)})
        return fits

    return chosen.fit_from_parts(checked(chosen.params, job.model), binned.folder, fit_parts)


@dataclass(frozen=True)
class PartFit:
    part: Part
    threads: int | None
    report_alone: Report | None = None  # for the only part, which takes all the job's workers

    def run(self, job: Job, binned: Binned) -> Result:
        chosen, folders = job.algorithm, (binned.upstream["prepare"], binned.folder)
        params = checked(chosen.params, job.model)

        def fit(draft: Draft) -> dict[str, Any]:
            if self.report_alone:
                placement = replace(placement_of(job), key=step.key)
            else:
                placement = on_one_worker(job, self.threads, step.key)
            report = self.report_alone or (
                lambda *_: None
            )  # a fit that reports nothing seems stuck
            fitted = fit_on_workers(
                chosen, *folders, params, placement, job.seed, report, part=self.part
            )
            for name, content in fit_files(fitted).items():
                draft.write(name, content)
            Checkpoints(placement.checkpoints).clear()
            return {}

        settings = {"seed": job.seed, "model.algorithm": chosen.name, "part": self.part}
        code = code_of("train", chosen) + code_version((__name__,), ())
        step = Step("fit", fit, code, settings, {"the binned table": binned.key})
        return run_cached(step, job.cache_folder, None)
