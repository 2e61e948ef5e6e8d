"""Which date a run is for."""

from datetime import datetime
from uuid import UUID

from prefect import get_client
from prefect.context import FlowRunContext
from prefect.runtime import flow_run


def scheduled_time() -> datetime | None:
    """When this run was due, however late it is. A subflow takes that of the outermost flow."""
    context = FlowRunContext.get()
    if not (run := context and context.flow_run):
        return None
    if run.parent_task_run_id:
        with get_client(sync_client=True) as client:
            run = client.read_flow_run(UUID(flow_run.root_flow_run_id))
    return run.expected_start_time
