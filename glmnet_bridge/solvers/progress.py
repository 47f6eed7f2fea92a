"""A progress bar for long work."""

from time import monotonic
from typing import Any

_QUIET_SECONDS = 2.0


class Progress:
    """Counts steps. With `show=None` the bar appears once the work has taken two seconds."""

    def __init__(self, show: bool | None, unit: str, total: int | None = None) -> None:
        if show not in (None, True, False):
            raise ValueError(f"progress must be True, False or None; got {show!r}.")
        self._due = None if show is False else monotonic() + (0 if show else _QUIET_SECONDS)
        self._unit, self._total, self._done = unit, total, 0
        self._bar: Any = None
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
            from tqdm import tqdm

            # The bar did not time this step, so it must not enter the rate.
            self._bar = tqdm(
                total=self._total, initial=self._done, unit=f" {self._unit}", postfix=self.note
            )
