"""publish: gathers a self-contained model folder, then moves the job's pointer to it."""

import logging
import platform
from datetime import UTC, datetime
from importlib.metadata import version
from typing import TYPE_CHECKING, Any

import shardfit
from shardfit.cache import StepResult, Summary, content_key, find_whole, write_folder
from shardfit.errors import ShardfitError
from shardfit.pointer import point_to, published_folder
from shardfit.store import Draft, to_json

if TYPE_CHECKING:
    from shardfit.job.schema import Job

log = logging.getLogger(__name__)

_LIBRARIES = "jax", "jaxlib", "numpy", "onnx", "onnxruntime", "optax", "prefect", "pyarrow"


def publish(job: "Job", prepared: StepResult, *parts: StepResult) -> StepResult:
    """Never cached, since it must look at the pointer; but doing it twice changes nothing."""
    key = content_key([part.key for part in parts])

    def gather(draft: Draft) -> Summary:
        for part in parts:
            for name, expected in part.folder.manifest()["files"].items():
                if draft.write(name, part.folder.read(name)) != expected:
                    raise ShardfitError(f"{part.folder.path(name)} was damaged during the run.")
        _write_origin(draft, job, prepared)
        versions = {"shardfit": shardfit.__version__, "python": platform.python_version()}
        versions |= {name: version(name) for name in _LIBRARIES}
        draft.write("versions.json", to_json({"format": 1, "versions": versions}))
        return {name: fact for name, fact in prepared.summary.items() if name != "inputs"}

    live = published_folder(job.folder)
    if live and live.name.startswith(key) and not live.damage():
        log.info("publish: this model is already the published one.")
        return StepResult("publish", key, live, {}, cached=False)
    models = job.folder / "models"
    folder = find_whole(models, key)[0] or write_folder(models, key, gather)
    point_to(job.folder, folder)
    return StepResult("publish", key, folder, {}, cached=False)


def record_run(job: "Job", steps: list[StepResult]) -> dict[str, Any]:
    """Writes the run's own folder, and returns what `shardfit run --json` prints."""
    by_name = {step.name: step for step in steps}
    model, exports = by_name["publish"].folder, by_name["export"].summary["exports"]
    draft = Draft(job.folder / "runs", f"{datetime.now(UTC):%Y%m%dT%H%M%SZ}")
    result = {
        "run": draft.folder.url,
        "model": model.url,
        "digest": by_name["train"].summary["digest"],
        "metrics": by_name["evaluate"].summary["metrics"],
        "parallel": by_name["train"].summary["parallel"],
        "exports": {name: model.path(export["file"]) for name, export in exports.items()},
        "steps": [{"name": s.name, "cached": s.cached, "seconds": s.seconds} for s in steps],
        "rows": by_name["prepare"].summary["rows"],
        "left_out": by_name["prepare"].summary["left_out"],
    }
    _write_origin(draft, job, by_name["prepare"])
    draft.write("result.json", to_json({"format": 1, **result}))
    draft.finish()
    return result


def _write_origin(draft: Draft, job: "Job", prepared: StepResult) -> None:
    draft.write("job.json", to_json(job.model_dump()))
    draft.write("inputs.json", to_json({"format": 1, "inputs": prepared.summary["inputs"]}))
