"""What the tasks share: retries, timing, their final states and the run's log."""

import errno
import logging
import time
from collections.abc import Callable
from dataclasses import replace
from functools import wraps
from typing import Any, ParamSpec, TypeVar, cast
from uuid import UUID

import httpx
from prefect import State, Task, get_client, get_run_logger
from prefect.cache_policies import NO_CACHE
from prefect.client.schemas import StateType
from prefect.exceptions import MissingContextError, TerminationSignal
from prefect.runtime import flow_run
from prefect.states import Cancelled, Completed
from prefect.utilities.annotations import quote

from shardfit.errors import DiskFullError, PassingError, redacted
from shardfit.job.schema import Job
from shardfit.parallel.pools import limit_pools
from shardfit.storage.cache import StepResult
from shardfit.tasks.sending import send

P = ParamSpec("P")
R = TypeVar("R", bound=StepResult[Any])
log = logging.getLogger(__name__)

RETRY_DELAYS = [2.0, 8.0, 30.0]
_LASTING = {errno.EACCES, errno.EEXIST, errno.ENOTDIR, errno.EISDIR, errno.EROFS, errno.EPERM}
_LOG_EXTRAS = {"progress": None, "on_console": True, "send_to_api": True}


def step_task(name: str, is_logged: bool = True) -> Callable[[Callable[P, R]], Callable[P, R]]:
    def decorate(function: Callable[P, R]) -> Callable[P, R]:
        @wraps(function)
        def timed(*args: P.args, **kwargs: P.kwargs) -> State[R]:
            started = time.monotonic()
            limit_pools()
            job = next(x for x in (*args, *kwargs.values()) if isinstance(x, Job))
            try:
                with job.storage.in_use():
                    result = function(*args, **kwargs)
            except TerminationSignal as signal:
                if not _is_cancelled():
                    raise
                return Cancelled(message="Its run was cancelled.", data=signal)  # not Crashed
            result = replace(result, seconds=round(time.monotonic() - started, 3))
            if is_logged:
                how = "cached" if result.cached else f"done in {result.seconds:.1f} s"
                log.info("%s: %s.", name, how)
            return Completed(name=_state_name(result), data=result)

        # Prefect's own cache would trust a record whose files are gone, so we use our own.
        task = _StepTask(
            timed,
            name=name,
            cache_policy=NO_CACHE,
            persist_result=False,
            retries=len(RETRY_DELAYS),
            retry_delay_seconds=RETRY_DELAYS,
            retry_condition_fn=_may_pass,
        )
        return cast(Callable[P, R], task)

    return decorate


def _is_cancelled() -> bool:
    """Only the server can tell that from a shutdown, which sends the same signal."""
    states, client = [], get_client(sync_client=True)
    send("a question", lambda: states.append(client.read_flow_run(UUID(flow_run.id)).state_type))
    return bool({*states} & {StateType.CANCELLING, StateType.CANCELLED})


def _state_name(result: StepResult[Any]) -> str:
    if (outcome := result.summary.get("outcome")) in ("refused", "held"):
        return outcome.title()
    return "Cached" if result.cached else "Completed"


class _StepTask(Task[Any, Any]):
    """A task that names its own final state, and still returns its result to a plain call."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        # Prefect would search every key of the job for other tasks' results, twice.
        given = [quote(value) if isinstance(value, Job) else value for value in args]
        outcome = super().__call__(*given, **kwargs)
        if isinstance(outcome, State) and outcome.is_cancelled():
            raise cast(Any, outcome.data).result  # the signal, so that it ends the flow too
        is_wrapped = isinstance(outcome, State) and not kwargs.get("return_state")
        return outcome.result() if is_wrapped else outcome

    def with_options(self, **options: Any) -> Any:
        task = super().with_options(**options)
        task.__class__ = _StepTask  # Prefect makes a plain Task
        return task


def _may_pass(task: Any, run: Any, state: State[Any]) -> bool:
    error = state.result(raise_on_failure=False)
    is_storage_fault = isinstance(error, OSError) and not (
        isinstance(error, PermissionError | DiskFullError) or error.errno in _LASTING
    )
    if is_storage_fault or isinstance(error, PassingError | httpx.TransportError):
        log.warning("%s: hit a fault that may pass: %s", task.name, error)
        return True
    return False


class _ToRunLog(logging.Handler):
    """Sends the library's log to the Prefect run, if there is one, and else on its usual way."""

    def emit(self, record: logging.LogRecord) -> None:
        try:
            run_log = get_run_logger()
        except MissingContextError:
            if logging.root.isEnabledFor(record.levelno):
                logging.root.handle(record)
        else:
            extra = {name: getattr(record, name, usual) for name, usual in _LOG_EXTRAS.items()}
            run_log.log(record.levelno, "%s", redacted(record.getMessage()), extra=extra)


_library_log = logging.getLogger("shardfit")
_library_log.handlers = [_ToRunLog()]
_library_log.setLevel(logging.INFO)
_library_log.propagate = False
