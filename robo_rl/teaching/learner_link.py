"""The actor's side of the learner's process: it starts it, hears its news, and starts it again if it dies."""

import json
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

MODULE = "robo_rl.teaching.learner"
LONGEST_WAIT = 30.0  # s between starts, if it keeps dying


class LearnerLink:
    def __init__(
        self, folder: Path, task_source: str, first_trial: int | None, on_news: Callable[[dict[str, Any]], None]
    ) -> None:
        self.on_news = on_news
        self._closing = threading.Event()
        self.status: dict[str, Any] = {"alive": False, "updates": 0, "owed": 0, "job": None, "evaluation": None}
        self._command = [
            sys.executable,
            "-P",
            "-m",
            MODULE,
            str(folder.absolute()),
            task_source,
            json.dumps(first_trial),
        ]
        self._lock = threading.Lock()
        self.process = self._start()
        self._thread = threading.Thread(target=self._follow, name="learner link", daemon=True)
        self._thread.start()

    def _start(self) -> "subprocess.Popen[bytes]":
        return subprocess.Popen(
            self._command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0, start_new_session=True
        )

    def _follow(self) -> None:
        wait = 0.25
        while True:
            started = time.monotonic()
            with self.process as process:
                for line in process.stdout or ():
                    with suppress(ValueError):
                        news = json.loads(line)
                        self.status |= {name: news[name] for name in self.status.keys() & news.keys()} | {"alive": True}
                        self.on_news(news)
            self.status |= {"alive": False, "job": None}
            wait = 0.25 if time.monotonic() - started > LONGEST_WAIT else min(2 * wait, LONGEST_WAIT)
            if not self._closing.is_set():
                self.on_news({"note": "The learner has died, and will start again from its checkpoint"})
            self._closing.wait(wait)
            with self._lock:
                if self._closing.is_set():
                    return
                self.process = self._start()

    def ask(self, request: str) -> None:
        with suppress(OSError, ValueError):
            assert self.process.stdin
            self.process.stdin.write(request.encode() + b"\n")

    def close(self) -> bool:
        """Waits for its last checkpoint and policy file. Returns whether it wrote them."""
        with self._lock:
            self._closing.set()
        self.ask("end")
        self._thread.join()
        return self.process.returncode == 0
