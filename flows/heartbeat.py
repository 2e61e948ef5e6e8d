"""Ends a run as crashed when its process has died and nothing was there to see it.

A live run emits an event now and then, and an automation on the server acts when they stop.
Prefect's own heartbeats would not do: their rate is the user's setting, and every flow has them.
"""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import copy_context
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

log = logging.getLogger(__name__)

AUTOMATION = "shardfit: end a silent run as crashed"
ALIVE, ENDED = "shardfit.run.alive", "shardfit.run.ended"
SECONDS_BETWEEN_BEATS = 30.0
SECONDS_OF_SILENCE = 120.0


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

    thread = threading.Thread(target=copy_context().run, args=[beat], daemon=True)
    thread.start()
    try:
        yield
    finally:
        has_ended.set()
        thread.join()


def _install_automation(client: SyncPrefectClient) -> None:
    """One that is there already is left alone, so it can be edited or switched off in the UI."""
    ends = [f"prefect.flow-run.{end}" for end in ("Completed", "Failed", "Cancelled", "Crashed")]
    try:
        if client.read_automations_by_name(AUTOMATION):
            return
        silence = EventTrigger(
            posture=Posture.Proactive,
            after={ALIVE},
            expect={ALIVE, ENDED, *ends},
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
