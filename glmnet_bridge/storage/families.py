"""Families in a file: a name, a link and settings. A user's own code is asked for on loading."""

from glmnet_bridge._typing import Functions, Plain
from glmnet_bridge.errors import FormulaError
from glmnet_bridge.families import Family
from glmnet_bridge.families.lookup import SAVED_FAMILIES, saved_name
from glmnet_bridge.storage.schema import TEXT, VALUE, Converted, Record

_OWN_FUNCTIONS = ("deviance", "variance")


def _reduce(family: Family) -> dict[str, Plain]:
    name = saved_name(family) or "own"
    settings = family.constructor_arguments()
    if name == "custom":
        settings = {key: value for key, value in settings.items() if key not in _OWN_FUNCTIONS}
    elif name == "own":
        settings = _identifying_settings(family)
    return {"name": name, "link": family.link.name, "settings": settings}


def _identifying_settings(family: Family) -> dict[str, Plain]:
    """Return what tells a user's family from another that they might pass in its place."""
    plain = {
        k: v for k, v in family.constructor_arguments().items() if isinstance(v, str | int | float)
    }
    return plain | {"name": family.name, "predictors": list(family.predictors)}


def _restore(saved: dict[str, Plain], functions: Functions) -> Family:
    name = saved["name"]
    settings = saved["settings"]
    if name == "own":
        family = functions.get("family")
        if not isinstance(family, Family) or _reduce(family) != saved:
            raise FormulaError(
                f"The family {settings['name']!r} is a class of your own, which a saved model does "
                f"not hold. Pass functions={{'family': ...}}, with the object that was fitted: it "
                f"had the {saved['link']} link and {settings}."
            )
        return family
    if name == "custom":
        if any(f"family.{role}" not in functions for role in _OWN_FUNCTIONS):
            raise FormulaError(
                f"The family {settings['name']!r} has functions of its own, which a saved model "
                "does not hold. Pass functions={'family.deviance': ..., 'family.variance': ...}."
            )
        settings = settings | {role: functions[f"family.{role}"] for role in _OWN_FUNCTIONS}
    return SAVED_FAMILIES[name](**settings, link=saved["link"])


FAMILY = Converted(
    Record(dict, name=TEXT, link=TEXT, settings=VALUE), _reduce, _restore, takes_functions=True
)
