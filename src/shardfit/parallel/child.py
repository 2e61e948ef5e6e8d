"""Calls a function in a child process, which gets its own JAX devices and dies with its parent.

The request goes down the child's standard input, and JSON lines come back up its standard output.
"""

import json
import logging
import os
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from typing import IO, Any

from shardfit.errors import InputError, PassingError

Emit = Callable[..., None]


def run_in_child(
    function: Callable[..., None], arguments: dict[str, Any], on_event: Emit, env: dict[str, str]
) -> None:
    """Runs `function(emit, **arguments)`. Each `emit(...)` there calls `on_event(...)` here."""
    request = {"module": function.__module__, "name": function.__name__, "arguments": arguments}
    # The child gets its own error stream: a supervisor waits for all who hold the parent's.
    with (
        tempfile.TemporaryFile() as errors,
        subprocess.Popen(
            [sys.executable, "-P", "-m", __name__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=errors,
            env=os.environ | env | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
        ) as child,
    ):
        assert child.stdin is not None
        assert child.stdout is not None
        try:
            with suppress(BrokenPipeError):  # its exit status will say why
                os.write(child.stdin.fileno(), json.dumps(request).encode() + b"\n")
            for line in child.stdout:
                if line.endswith(b"\n"):
                    _handle(json.loads(line), on_event)
            if child.wait() != 0:
                raise _failure(child.returncode, errors)
        finally:
            child.kill()


def _handle(message: dict[str, Any], on_event: Emit) -> None:
    match message:
        case {"event": event}:
            on_event(*event)
        case {"log": [name, level, text]}:
            logging.getLogger(name).log(level, "%s", text)
        case {"input_error": text}:
            raise InputError(text)
        case {"passing_error": text}:
            raise PassingError(text)


def _failure(status: int, errors: IO[bytes]) -> Exception:
    errors.seek(0)
    tail = errors.read()[-4000:].decode(errors="replace")
    if status > 0:
        return RuntimeError(f"The training process failed:\n{tail}")
    hint = " It may have run out of memory." if -status == signal.SIGKILL else ""
    name = signal.Signals(-status).name
    return PassingError(f"The training process was ended by {name}.{hint}\n{tail}".strip())


def _serve() -> None:
    channel = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # so that a stray print cannot corrupt the channel

    def send(**message: Any) -> None:
        print(json.dumps(message), file=channel, flush=True)

    class Forwarder(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            send(log=[record.name, record.levelno, record.getMessage()])

    def exit_with_parent() -> None:
        os.read(0, 1)  # returns once the parent's end of the pipe is closed
        os._exit(1)

    request = json.loads(sys.stdin.readline())
    threading.Thread(target=exit_with_parent, daemon=True).start()
    logging.getLogger("shardfit").addHandler(Forwarder())
    logging.getLogger("shardfit").setLevel(logging.INFO)
    function = getattr(import_module(request["module"]), request["name"])
    try:
        function(lambda *event: send(event=event), **request["arguments"])
    except InputError as error:
        send(input_error=str(error))
    except OSError as error:
        send(passing_error=f"The training process hit a storage fault: {error}")


if __name__ == "__main__":
    _serve()
