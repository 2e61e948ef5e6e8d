"""The process behind `shardfit ui`: Prefect's server, which also serves the runs' reports."""

import asyncio
import random
import sys
from contextlib import suppress

import uvicorn
from prefect.server.api.server import create_app
from prefect.settings import get_current_settings
from starlette.routing import Mount
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from shardfit.job.prefect_server import REPORTS_PATH, reports_folder

_TRIES = 40
_LONGEST_PAUSE = 0.5  # seconds


class _Busy(Exception):
    pass


def retrying(app: ASGIApp) -> ASGIApp:
    """Makes a request again, rather than answer 503.

    Prefect reads and then writes in one deferred transaction. If another has written in between,
    SQLite fails it at once, whatever its timeout. Prefect's client asks again, but its UI does not.
    """

    async def attempt(
        scope: Scope, body: list[Message], receive: Receive, send: Send, is_last: bool
    ) -> None:
        unread = list(body)

        async def replay() -> Message:
            return unread.pop(0) if unread else await receive()

        async def send_unless_busy(message: Message) -> None:
            if message.get("status") == 503 and not is_last:
                raise _Busy
            await send(message)

        await app(dict(scope), replay, send_unless_busy)

    async def serve(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or scope["method"] == "GET":
            return await app(scope, receive, send)
        body = [await receive()]
        while body[-1].get("more_body"):
            body.append(await receive())
        for left in reversed(range(_TRIES)):
            with suppress(_Busy):
                return await attempt(scope, body, receive, send, is_last=not left)
            await asyncio.sleep(random.uniform(0, _LONGEST_PAUSE))
        return None

    return serve


def main(port: int) -> None:
    app, settings = create_app(final=True), get_current_settings().server
    reports_folder().mkdir(parents=True, exist_ok=True)
    app.router.routes.insert(0, Mount(REPORTS_PATH, StaticFiles(directory=reports_folder())))
    uvicorn.run(
        retrying(app),
        host="127.0.0.1",
        port=port,
        timeout_keep_alive=settings.api.keepalive_timeout,
        log_level=settings.logging_level.lower(),
    )


if __name__ == "__main__":
    main(int(sys.argv[1]))
