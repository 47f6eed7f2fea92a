"""A program written against any release keeps its names and arguments.

`released/VERSION.json` maps each public name to its positional and its keyword-only arguments, or
to null. Run this file to record the present version, and never for one that has shipped.
"""

import inspect
import json
from pathlib import Path

import pytest

import glmnet_bridge as gb
from glmnet_bridge.families.members import is_for_engine

FOLDER = Path(__file__).parent / "released"
MADE_BY_FITTING = ("Results", "Comparison", "Summary")  # whose constructors are not public


def signature(thing):
    try:
        parameters = inspect.signature(thing).parameters.values()
    except (TypeError, ValueError):
        return None
    kinds = inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY
    return [[each.name for each in parameters if each.kind is kind] for kind in kinds]


def members(kind):
    declared = [name for base in kind.__mro__ for name in vars(base).get("__annotations__", ())]
    for name in {*dir(kind), *declared}:
        if not (name.startswith("_") or is_for_engine(kind, name)):
            member = getattr(kind, name, None)
            yield name, signature(member) if inspect.isroutine(member) else None


def public_names(module=gb, prefix=""):
    for name in module.__all__:
        thing = getattr(module, name)
        if inspect.ismodule(thing):
            yield from public_names(thing, f"{name}.")
            continue
        yield prefix + name, None if name.endswith(MADE_BY_FITTING) else signature(thing)
        if inspect.isclass(thing) and not issubclass(thing, Exception):
            yield from ((f"{prefix}{name}.{key}", each) for key, each in members(thing))


def accepts(now, then):
    (positional, keywords), (old_positional, old_keywords) = now or ([], []), then or ([], [])
    in_place = positional[: len(old_positional)] == old_positional
    return in_place and set(old_keywords) <= {*positional, *keywords}


def on_one_class(name, present):
    """Whatever the results of one kind of fit had, `Results` has."""
    owner, dot, member = name.partition(".")
    is_merged = owner.endswith("Results") and owner not in present
    return f"Results{dot}{member}" if is_merged else name


@pytest.mark.parametrize("file", sorted(FOLDER.glob("*.json")), ids=lambda file: file.stem)
def test_released_names_and_arguments_remain(file):
    present = dict(public_names())
    released = {
        on_one_class(name, present): then for name, then in json.loads(file.read_text()).items()
    }
    assert [name for name in released if name not in present] == []
    assert [name for name, then in released.items() if not accepts(present[name], then)] == []


def test_every_public_name_is_on_record():
    assert dict(public_names()) == json.loads((FOLDER / f"{gb.__version__}.json").read_text())


if __name__ == "__main__":
    lines = (f"{json.dumps(name)}: {json.dumps(each)}" for name, each in sorted(public_names()))
    (FOLDER / f"{gb.__version__}.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
