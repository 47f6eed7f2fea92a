"""The one place where a formula's code is run.

Code runs unchecked only if the caller typed it, in the formula that gave the model its constants.
Any other text must pass the allow-list in `safety`, whether it was read from a file, pieced
together from a model's names or taken from another model. Nothing in a file counts as typed, and
trust is never inferred, so a caller that knows nothing of files cannot let their text through.
"""

import importlib
from collections.abc import Iterable, Mapping

from glmnet_bridge._typing import Operand
from glmnet_bridge.errors import FormulaError, listed
from glmnet_bridge.formula.evaluate.captured import LIBRARIES, Attributes, Module, flattened
from glmnet_bridge.formula.evaluate.namespace import FUNCTIONS
from glmnet_bridge.formula.evaluate.program import Code
from glmnet_bridge.formula.evaluate.safety import LIBRARY_ALIASES, outside_names


class Constants(dict[str, object]):
    """The values of a formula's names that are neither columns nor our functions.

    Attributes
    ----------
    typed : frozenset of str
        The code that the caller wrote. A model from a file has none, and nor has a plain dict.
    supplied : frozenset of str
        The names, dotted if need be, whose values the caller passed to `load`.
    """

    def __init__(
        self, values: Mapping[str, object], typed: Iterable[str] = (), supplied: Iterable[str] = ()
    ) -> None:
        super().__init__(values)
        self.typed = frozenset(typed)
        self.supplied = frozenset(supplied)


def run(
    code: Code,
    constants: Mapping[str, object],
    helpers: Mapping[str, object],
    substitutes: Mapping[str, object] | None = None,
) -> Operand:
    """Return the value of some code, or raise FormulaError if it may not run.

    `helpers` hide constants of the same names. `substitutes` hide only our own functions.
    """
    if not (isinstance(constants, Constants) and code.text in constants.typed):
        _check(code.text, constants, helpers)
    scope = FUNCTIONS | dict(substitutes or {})
    for name, value in constants.items():
        scope[name] = importlib.import_module(value.name) if isinstance(value, Module) else value
    return eval(code.compiled, scope | dict(helpers))


def _check(text: str, constants: Mapping[str, object], helpers: Mapping[str, object]) -> None:
    """Hold text to the allow-list, with each name meaning what it will mean when the text runs."""
    modules = {name: library for name, library in LIBRARY_ALIASES.items() if name not in constants}
    granted = set(constants.supplied if isinstance(constants, Constants) else ())
    for name, value in constants.items():
        if isinstance(value, Module) and value.name in LIBRARIES:
            modules[name] = value.name
        elif isinstance(value, Module | Attributes):
            granted.update(flattened(name, value))
    owners = {name.partition(".")[0] for name in granted}
    needed = outside_names(text, modules, constants.keys(), owners)
    if unknown := sorted(needed - granted - helpers.keys()):
        raise FormulaError(
            f"A saved model may not run {listed(unknown)} (in {text}), which none of its terms "
            "was loaded with. Fit the model again from its data"
        )
