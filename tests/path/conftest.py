import pytest

from glmnet_bridge.fitting.path import compiled, trace


@pytest.fixture
def use_general_descent(monkeypatch):
    """Return a function after which paths no longer go through the core's own loop."""

    def use():
        for module in (compiled, trace):
            monkeypatch.setattr(module, "suits_core", lambda *_: False)

    return use


@pytest.fixture(params=["compiled", "general"])
def each_descent(request, use_general_descent):
    if request.param == "general":
        use_general_descent()
