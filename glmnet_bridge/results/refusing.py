"""Results that are not one fitted model refuse, by name, what they lack of `Results`."""

import inspect
from typing import TYPE_CHECKING, NoReturn

from glmnet_bridge.results.results import Results
from glmnet_bridge.supported.requests import refuse


class RefusesTheRest:
    """Turns a member that only `Results` has into a refusal that says what to use instead."""

    def _instead(self) -> str:
        """Say why such members are missing, and what to use."""
        raise NotImplementedError

    if not TYPE_CHECKING:  # or a type checker would allow every name

        def __getattr__(self, name: str) -> object:
            member = None if name.startswith("_") else getattr(Results, name, None)
            if member is None:
                raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
            if not inspect.isfunction(member):
                refuse(name, self._instead())

            def refused(*arguments: object, **options: object) -> NoReturn:
                refuse(f"{name}()", self._instead())

            return refused
