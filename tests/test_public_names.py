import inspect
import subprocess
import sys

import pytest

import glmnet_bridge as gb

MODULES = [gb, gb.families, gb.nn, gb.classic, gb.plots]


@pytest.mark.parametrize(
    "name", ["classic", "nn", "IteratedGLM", "plots", "compare", "fit_images", "fit_path", "load"]
)
def test_deferred_name_can_be_the_first_used(name):
    subprocess.run([sys.executable, "-c", f"from glmnet_bridge import {name}"], check=True)


def test_every_public_function_and_class_has_an_example():
    public = [getattr(module, name) for module in MODULES for name in module.__all__]
    errors = [each for each in public if inspect.isclass(each) and issubclass(each, Exception)]
    wanted = [each for each in public if callable(each) and each not in errors]
    assert [each.__name__ for each in wanted if ">>>" not in (each.__doc__ or "")] == []
