"""tqdm's bar, made to leave the process as it found it. It is imported only once one is due."""

from contextlib import suppress
from typing import Any, TextIO

from tqdm.std import TqdmDefaultWriteLock, tqdm


class _Forgiving:
    """A stream whose closing, or whose reader's leaving, is no reason to lose a fit."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> None:
        with suppress(OSError, ValueError):
            self._stream.write(text)

    def flush(self) -> None:
        with suppress(OSError, ValueError, AttributeError):
            self._stream.flush()


class ProgressBar(tqdm):
    """A bar that has already counted `done` steps."""

    monitor_interval = 0  # or tqdm would leave a thread running

    def __init__(self, stream: TextIO, unit: str, total: int | None, done: int, note: str) -> None:
        super().__init__(
            file=_Forgiving(stream),
            total=total,
            initial=done,
            unit=f" {unit}",
            postfix=note,
            miniters=1,
            dynamic_ncols=True,
        )


# tqdm's default adds a multiprocessing lock to this one, and making that fixes the start method.
ProgressBar.set_lock(TqdmDefaultWriteLock.th_lock)
