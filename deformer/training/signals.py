"""Turn termination signals into a stop at a point where the job's state is whole."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self


class Interrupted(BaseException):
    def __init__(self, number: int) -> None:
        self.signal = signal.Signals(number)


class Signals:
    """While entered, a signal waits for the next `check`, except inside `interruptible`."""

    def __init__(self) -> None:
        self.received = 0
        self._at_once = False
        self._previous: dict[int, Any] = {}

    def __enter__(self) -> Self:
        known = [getattr(signal, name) for name in ("SIGTERM", "SIGINT", "SIGHUP") if hasattr(signal, name)]
        # What is ignored must stay so: SIGHUP under nohup, and SIGINT in a shell script's background jobs.
        numbers = [number for number in known if signal.getsignal(number) != signal.SIG_IGN]
        if threading.current_thread() is threading.main_thread():
            self._previous = {number: signal.signal(number, self._receive) for number in numbers}
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._previous.items():
            signal.signal(number, handler)

    def _receive(self, number: int, _frame: object) -> None:
        self.received = number
        if self._at_once:
            self.check()

    def check(self) -> None:
        if self.received:
            raise Interrupted(self.received)

    @contextmanager
    def interruptible(self) -> Iterator[None]:
        """For long work that changes nothing, such as validation."""
        self._at_once = True
        try:
            self.check()
            yield
        finally:
            self._at_once = False
