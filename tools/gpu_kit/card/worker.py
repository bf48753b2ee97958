"""The process that runs jobs: one JSON line asks for a call, and one answers it."""

import contextlib
import importlib
import json
import os
import queue
import signal
import sys
import threading
import traceback
from typing import Any, TextIO

from .support import Failed, Skipped


def call(function: str, arguments: list[Any]) -> dict[str, Any]:
    module, name = function.split(".")
    try:
        figures = getattr(importlib.import_module(f"{__package__}.{module}"), name)(*arguments)
        return {"status": "passed", "figures": figures}
    except Skipped as reason:
        return {"status": "skipped", "message": str(reason)}
    except Failed as reason:
        return {"status": "failed", "message": str(reason)}
    except Exception as error:
        traceback.print_exc()
        return {"status": "failed", "message": f"{type(error).__name__}: {error}"[:500]}


def listen(requests: TextIO, jobs: "queue.Queue[str]") -> None:
    with contextlib.suppress(ConnectionError):
        for line in requests:
            jobs.put(line)
    # The script has been killed. Nothing that this process started may stay on the GPU.
    os.killpg(os.getpid(), signal.SIGKILL)


def serve(requests: TextIO, answers: TextIO) -> None:
    jobs: queue.Queue[str] = queue.Queue()
    threading.Thread(target=listen, args=(requests, jobs), daemon=True).start()
    while True:
        print(json.dumps(call(*json.loads(jobs.get()))), file=answers, flush=True)


if __name__ == "__main__":
    channel = int(sys.argv[1])
    os.set_inheritable(channel, False)
    with open(channel) as reader, open(os.dup(channel), "w") as writer:
        serve(reader, writer)
