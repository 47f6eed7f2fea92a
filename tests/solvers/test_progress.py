"""The progress bar."""

import io
import sys
from types import SimpleNamespace

import pytest

from glmnet_bridge.solvers.progress import Progress


@pytest.mark.parametrize(("steps", "has_rate"), [(1, False), (3, True)])
def test_the_rate_leaves_out_the_step_that_ended_before_the_bar_began(capsys, steps, has_rate):
    with Progress(True, "step", total=3) as progress:
        for _ in range(steps):
            progress.advance("deviance 7")
    last = capsys.readouterr().err.split("\r")[-1]
    assert f"{steps}/3" in last
    assert "deviance 7" in last
    assert ("? step/s" not in last) == has_rate


class Terminal(io.StringIO):
    def isatty(self):
        return True


class Notebook(io.StringIO):
    """Like ipykernel's stream, it denies being a terminal."""


class BrokenPipe(Terminal):
    def write(self, text):
        raise BrokenPipeError


def count_to_three(show, midway=lambda: None):
    with Progress(show, "step", total=3) as progress:
        progress.advance()
        midway()
        progress.advance()
        progress.advance("done")
    return progress.note


@pytest.mark.parametrize(
    ("kind", "shown"), [(Terminal, True), (Notebook, True), (io.StringIO, False)]
)
def test_by_default_only_a_terminal_or_a_notebook_gets_a_bar(monkeypatch, kind, shown):
    monkeypatch.setattr("glmnet_bridge.solvers.progress._QUIET_SECONDS", 0)
    monkeypatch.setitem(sys.modules, "ipykernel.iostream", SimpleNamespace(OutStream=Notebook))
    monkeypatch.setattr(sys, "stderr", stream := kind())
    count_to_three(None)
    assert ("3/3" in stream.getvalue()) == bool(stream.getvalue()) == shown


@pytest.mark.parametrize("show", [True, None])
@pytest.mark.parametrize("fault", ["absent", "closed", "closed midway", "broken"])
def test_work_goes_on_without_a_usable_stderr(monkeypatch, show, fault):
    monkeypatch.setattr("glmnet_bridge.solvers.progress._QUIET_SECONDS", 0)
    stream = BrokenPipe() if fault == "broken" else Terminal()
    if fault == "closed":
        stream.close()
    monkeypatch.setattr(sys, "stderr", None if fault == "absent" else stream)
    assert count_to_three(show, stream.close if fault == "closed midway" else bool) == "done"
