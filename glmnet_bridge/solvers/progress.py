"""A progress bar for long work."""

import sys
from time import monotonic
from typing import TYPE_CHECKING, TextIO

if TYPE_CHECKING:
    from glmnet_bridge.solvers.bar import ProgressBar

_QUIET_SECONDS = 2.0


class Progress:
    """Counts steps. With `show=None` a terminal or notebook gets a bar after two seconds."""

    def __init__(self, show: bool | None, unit: str, total: int | None = None) -> None:
        if show not in (None, True, False):
            raise ValueError(f"progress must be True, False or None; got {show!r}.")
        #: When to open the bar, or None if it is never to be opened, or has been.
        self._due: float | None = None
        if show is not False:
            self._due = monotonic() + (0 if show else _QUIET_SECONDS)
        self._asked = bool(show)
        self._unit = unit
        self._total = total
        self._done = 0
        self._bar: ProgressBar | None = None
        self.note = ""

    def __enter__(self) -> "Progress":
        return self

    def __exit__(self, *exception: object) -> None:
        if self._bar is not None:
            self._bar.set_postfix_str(self.note, refresh=False)
            self._bar.close()

    def advance(self, note: str | None = None) -> None:
        """Count one step, and show `note` beside the bar from now on."""
        self._done += 1
        self.note = self.note if note is None else note
        if self._bar is not None:
            self._bar.set_postfix_str(self.note, refresh=False)
            self._bar.update()
        elif self._due is not None and monotonic() >= self._due:
            self._due = None
            self._open(sys.stderr)

    def _open(self, stream: TextIO | None) -> None:
        if stream is None or getattr(stream, "closed", False):
            return
        if self._asked or _is_watched(stream):
            from glmnet_bridge.solvers.bar import ProgressBar

            # The bar did not time this step, so it must not enter the rate.
            self._bar = ProgressBar(stream, self._unit, self._total, self._done, self.note)


def _is_watched(stream: TextIO) -> bool:
    """Whether a stream is a terminal's or a notebook's, and not a log."""
    kernel = sys.modules.get("ipykernel.iostream")
    if kernel is not None and isinstance(stream, kernel.OutStream):
        return True
    return hasattr(stream, "isatty") and stream.isatty()
