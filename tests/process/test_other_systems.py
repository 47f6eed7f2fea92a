"""What Windows does differently, imitated here, and where the core may name a compiler."""

import _thread
import re
import stat
import threading
from pathlib import Path

import pytest

import glmnet_bridge as gb
from glmnet_bridge.linalg.threads import for_each

SOURCES = Path(__file__).parents[2] / "glmnet_bridge" / "_core" / "src"


def test_ctrl_c_is_heard_when_it_wakes_no_lock():
    heard, gave_up, started = threading.Event(), threading.Event(), threading.Barrier(2)

    def work(item):
        started.wait(20)
        if item:
            heard.wait(0.05)  # for the main thread to begin waiting
            _thread.interrupt_main()  # which, like Ctrl-C on Windows, only sets a flag
        if not heard.wait(20):
            gave_up.set()

    gb.set_num_threads(2)
    try:
        with pytest.raises(KeyboardInterrupt):
            for_each(work, [0, 1])
    finally:
        heard.set()
        gb.set_num_threads(None)
    assert not gave_up.is_set()


def test_a_failed_save_over_a_read_only_file_leaves_no_draft(tmp_path, monkeypatch):
    def unless_read_only(operation):
        def as_on_windows(*paths, **options):
            if not paths[-1].stat().st_mode & stat.S_IWRITE:
                raise PermissionError(13, "Access is denied")
            return operation(*paths, **options)

        return as_on_windows

    fit, path = gb.fit("y ~ x", {"y": [0, 1, 0, 1], "x": [1, 2, 3, 4]}), tmp_path / "risk.gb"
    fit.save(path)
    path.chmod(0o444)
    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", unless_read_only(Path.replace))
        patch.setattr(Path, "unlink", unless_read_only(Path.unlink))
        with pytest.raises(PermissionError, match=r"risk\.gb"):
            fit.save(path)
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.skipif(not SOURCES.exists(), reason="a wheel has no sources")
def test_only_one_header_knows_the_compiler():
    special = re.compile(
        r"\b__(?!restrict\b|pyx_capi__|init__)\w+|_Pragma|#pragma (?!once)|\b_M(SC)?_\w+"
    )
    knowing = [path.name for path in SOURCES.rglob("*.?pp") if special.search(path.read_text())]
    assert knowing == ["compiler.hpp"]
