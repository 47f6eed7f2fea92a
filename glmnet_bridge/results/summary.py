"""The builder of every model's summary: facts by their labels, laid out in two columns."""

from collections.abc import Iterable, Mapping, Sequence
from numbers import Integral
from typing import NamedTuple

from glmnet_bridge.inference.summary import Summary, TextTable, format_count, format_total

#: A flag shows as yes or no, a whole number as a count, and a float as a total. None is left out.
Facts = Mapping[str, str | bool | float | None]

RESPONSE = ("Dep. Variable", "Modelled Event")
FAMILY = ("Model Family", "Link Function", "No. Classes")
ROWS = ("No. Observations", "No. Events", "Rows Dropped")
SETS = ("No. Sets", "Informative Sets")
COVARIANCE = ("Covariance Type", "No. Clusters", "No. Strata")
DIVERGENCE = ("KL Divergence", "KL Explained")
DEVIANCES = ("Scale", "Log-Likelihood", "Deviance", "Null Deviance", *DIVERGENCE)


class SummaryHeader(NamedTuple):
    """A title, and the labels of the facts in each column."""

    title: str
    left: Sequence[str] = ()
    right: Sequence[str] = ()

    def filled(
        self, facts: Facts, tables: Iterable[TextTable], notes: Iterable[str] = ()
    ) -> Summary:
        left, right = (
            [
                (label, _text(label, fact))
                for label in labels
                if (fact := facts.get(label)) is not None
            ]
            for labels in (self.left, self.right)
        )
        return Summary(self.title, left, right, list(tables), list(notes))


def _text(label: str, fact: str | bool | float) -> str:
    if isinstance(fact, str):
        return fact
    if isinstance(fact, bool):
        return "yes" if fact else "NO" if label == "Converged" else "no"
    return format_count(fact) if isinstance(fact, Integral) else format_total(fact)
