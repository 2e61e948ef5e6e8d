"""Calls a function in a child process, which gets its own JAX devices and dies with its parent.

The request goes down the child's standard input, and JSON lines come back up its standard output.
"""

import ctypes
import json
import logging
import os
import queue
import signal
import subprocess
import sys
import tempfile
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import closing, suppress
from importlib import import_module
from typing import Any

from shardfit.errors import ShardfitError
from shardfit.parallel.pools import pool_settings
from shardfit.parallel.progress import has_progressed
from shardfit.parallel.watch import POLL_SECONDS, Emit, Message, Watch

_SET_DEATH_SIGNAL = 1  # prctl's PR_SET_PDEATHSIG


def run_in_child(
    function: Callable[..., None],
    arguments: dict[str, Any],
    on_event: Emit,
    env: dict[str, str],
    deadline: float | None = None,
    name: str = "The training process",
) -> None:
    """Runs `function(emit, **arguments)`. Each `emit(...)` there calls `on_event(...)` here."""
    with closing(Child(request_for(function, arguments), env)) as child:
        Watch([name], on_event, deadline).follow(lambda: [(0, x) for x in child.poll()])


def request_for(function: Callable[..., Any], arguments: dict[str, Any]) -> Message:
    return {"module": function.__module__, "name": function.__name__, "arguments": arguments}


class Child:
    """It also dies with the thread that made it."""

    def __init__(self, request: Message, env: dict[str, str]) -> None:
        self._messages: queue.SimpleQueue[Message] = queue.SimpleQueue()
        # The child gets its own error stream: a supervisor waits for all who hold the parent's.
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115
        search_path = {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._errors,
            env=os.environ | pool_settings() | env | search_path,
        )
        self._talker = threading.Thread(target=self._talk, args=[request], daemon=True)
        self._talker.start()

    def poll(self) -> list[Message]:
        """What it has said since the last call. The last message of a request is its `exit`."""
        messages = []
        with suppress(queue.Empty):
            messages.append(self._messages.get(timeout=POLL_SECONDS))
            while "exit" not in messages[-1]:
                messages.append(self._messages.get_nowait())
        return messages

    def ask(self, request: Message) -> None:
        """Of a child whose last request had `stays`, and has ended well."""
        assert self._process.stdin is not None
        with suppress(BrokenPipeError, ValueError):  # its exit status will say why
            self._process.stdin.write(json.dumps(request).encode() + b"\n")
            self._process.stdin.flush()

    def close(self) -> None:
        self._process.kill()
        self._talker.join()

    def _talk(self, request: Message) -> None:
        with self._errors, suppress(BrokenPipeError), self._process as child:
            assert child.stdout is not None
            self.ask(request)
            for line in child.stdout:
                if line.endswith(b"\n"):
                    self._messages.put(json.loads(line))
            status = child.wait()
            self._errors.seek(0)
            tail = self._errors.read()[-4000:].decode(errors="replace")
            self._messages.put({"exit": status, "errors": tail})


def _serve() -> None:
    channel, turn = os.fdopen(os.dup(1), "w"), threading.Lock()
    os.dup2(2, 1)  # so that a stray print cannot corrupt the channel

    def send(**message: Any) -> None:
        with turn:
            print(json.dumps(message), file=channel, flush=True)

    class Forwarder(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            send(log=[record.name, record.levelno, record.getMessage()])

    def beat() -> None:
        while True:
            send(**{"progress" if has_progressed() else "beat": True})
            time.sleep(1)

    def listen() -> None:
        # Not `sys.stdin`, whose lock a usual exit would wait for.
        for line in open(os.dup(0), "rb"):  # noqa: SIM115
            requests.put(json.loads(line))
        os._exit(1)  # the parent's end of the pipe is closed

    if sys.platform == "linux":  # this reaches even a child that is frozen
        ctypes.CDLL(None).prctl(_SET_DEATH_SIGNAL, signal.SIGKILL)
    requests: queue.SimpleQueue[Message] = queue.SimpleQueue()
    for duty in (listen, beat):
        threading.Thread(target=duty, daemon=True).start()
    logging.getLogger("shardfit").addHandler(Forwarder())
    logging.getLogger("shardfit").setLevel(logging.INFO)
    try:
        while request := requests.get():
            function = getattr(import_module(request["module"]), request["name"])
            function(lambda *event: send(event=event), **request["arguments"])
            if not request.get("stays"):
                return
            send(exit=0)  # as far as this request goes
    except ShardfitError as error:
        send(error=[type(error).__module__, type(error).__name__, str(error)])
    except OSError as error:
        send(fault=[error.errno, type(error).__name__, str(error)])
    except Exception:
        traceback.print_exc()
    os._exit(1)  # a usual exit would wait for the other workers


if __name__ == "__main__":
    _serve()
