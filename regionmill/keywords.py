"""Show the keywords that several public functions share in each one's signature."""

import inspect
from collections.abc import Callable
from dataclasses import fields
from typing import Any, TypeVar

Function = TypeVar("Function", bound=Callable[..., Any])


def with_keywords(options: type) -> Callable[[Function], Function]:
    """Make `help` list the fields of the dataclass `options` in place of a function's `**` name.

    Editors and type checkers learn the same names from that parameter's `Unpack` annotation.
    The function itself is left as it is.
    """

    def decorate(function: Function) -> Function:
        signature = inspect.signature(function)
        *parameters, _ = signature.parameters.values()
        for field in fields(options):
            if field.name not in signature.parameters:
                kind = inspect.Parameter.KEYWORD_ONLY
                parameters.append(
                    inspect.Parameter(
                        field.name, kind, default=field.default, annotation=field.type
                    )
                )
        function.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
        return function

    return decorate
