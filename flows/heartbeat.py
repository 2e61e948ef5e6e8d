"""Ends a run as crashed when its process has died and nothing was there to see it.

A live run emits an event now and then, and an automation on the server acts when they stop.
Prefect's own heartbeats would not do: their rate is the user's setting, and every flow has them.
"""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import cast

import httpx
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas import StateType
from prefect.context import FlowRunContext
from prefect.events import emit_event
from prefect.events.actions import ChangeFlowRunState
from prefect.events.schemas.automations import AutomationCore, EventTrigger, Posture
from prefect.settings import PREFECT_API_URL

from shardfit.tasks.sending import PATIENCE, in_background

log = logging.getLogger(__name__)

AUTOMATION = "shardfit: end a silent run as crashed"
ALIVE, ENDED = "shardfit.run.alive", "shardfit.run.ended"
SECONDS_BETWEEN_BEATS = 30.0
SECONDS_OF_SILENCE = 120.0

_ENDS = "Completed", "Failed", "Cancelled", "Crashed"
# A run in these states rightly has no process. That of an evicted pod is AwaitingRetry.
_WAITS = "AwaitingRetry", "AwaitingConcurrencySlot", "Scheduled", "Pending", "Suspended"


@contextmanager
def heartbeat() -> Iterator[None]:
    context = FlowRunContext.get()
    if not (context and context.flow_run and PREFECT_API_URL.value()):
        yield  # a temporary server dies with its run
        return
    run, has_ended = context.flow_run, threading.Event()
    resource = {
        "prefect.resource.id": f"prefect.flow-run.{run.id}",
        "prefect.resource.name": run.name,
    }

    def beat() -> None:
        _install_automation(cast(SyncPrefectClient, context.client))
        emit_event(ALIVE, resource)
        while not has_ended.wait(SECONDS_BETWEEN_BEATS):
            emit_event(ALIVE, resource)
        emit_event(ENDED, resource)  # by the same road, so that no beat can arrive after it

    thread = in_background(beat)
    try:
        yield
    finally:
        has_ended.set()
        thread.join(PATIENCE)


def _events(states: tuple[str, ...]) -> set[str]:
    return {f"prefect.flow-run.{state}" for state in states}


def _install_automation(client: SyncPrefectClient) -> None:
    """One that is there already is left alone, so it can be edited or switched off in the UI."""
    expected = {ALIVE, ENDED, *_events(_ENDS), *_events(_WAITS)}
    try:
        if found := client.read_automations_by_name(AUTOMATION):
            trigger = found[0].trigger
            if isinstance(trigger, EventTrigger) and trigger.expect == expected - _events(_WAITS):
                keys = found[0].model_dump(
                    include={*AutomationCore.model_fields}, exclude_none=True
                )
                keys["trigger"]["expect"] = expected  # as it is still the first release's
                client.update_automation(found[0].id, AutomationCore(**keys))
            return
        silence = EventTrigger(
            posture=Posture.Proactive,
            after={ALIVE},
            expect=expected,
            match={"prefect.resource.id": "prefect.flow-run.*"},
            for_each={"prefect.resource.id"},
            within=timedelta(seconds=SECONDS_OF_SILENCE),
        )
        crash = ChangeFlowRunState(
            state=StateType.CRASHED, name="Crashed", message="Its process fell silent.", force=False
        )
        client.create_automation(AutomationCore(name=AUTOMATION, trigger=silence, actions=[crash]))
    except httpx.HTTPError as error:
        log.warning("If this run is killed, it may stay Running: no automation was made: %s", error)
