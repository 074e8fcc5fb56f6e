"""Putting off Ctrl-C until training has saved."""

import os
import signal
import threading
from types import FrameType
from typing import Any, NoReturn, Self

from pcfg_torch.training import distributed


class Interrupted(Exception):
    """Raised where the state of training is whole, in every process at once."""


class Interrupts:
    """Notes SIGINT and SIGTERM instead of stopping. A second signal stops at once."""

    def __init__(self) -> None:
        self.received: int | None = None
        self._handlers: dict[int, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                self._handlers[number] = signal.signal(number, self._note)
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        for number, handler in self._handlers.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)
        if error_type is Interrupted or (self.received and error_type is None):
            self._stop()

    def check(self) -> None:
        if distributed.add_up([self.received is not None])[0]:
            raise Interrupted

    def _note(self, number: int, _: FrameType | None) -> None:
        # torchrun passes on the signal that the terminal has already sent, so there a second is no demand.
        if self.received and distributed.world_size() == 1:
            self._stop()
        if number == signal.SIGINT and distributed.world_size() == 1:
            os.write(2, b"\nstopping after this step; Ctrl-C again stops at once\n")  # print is not reentrant
        self.received = number

    def _stop(self) -> NoReturn:
        if self.received == signal.SIGTERM:
            raise SystemExit(128 + signal.SIGTERM) from None
        raise KeyboardInterrupt from None
