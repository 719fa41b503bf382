"""Values of a program's data types."""

from typing import Any

_DEEPEST_SHOWN = 6


class Data:
    """A value of a data type: the name of a variant, and its fields.

    Python frees nested instances without recursion, and nothing here recurses further than a few
    levels, so a value may be as deep as memory allows.
    """

    __module__ = "ferrule"
    __slots__ = ("fields", "variant")

    def __init__(self, variant: str, /, *fields: Any) -> None:
        self.variant = variant
        self.fields = fields

    def __repr__(self) -> str:
        return _show(self, _DEEPEST_SHOWN)


def _show(value: object, depth: int) -> str:
    if not isinstance(value, Data | list | tuple):
        return repr(value)
    if depth == 0:
        return "..."
    items = (value.variant, *value.fields) if isinstance(value, Data) else value
    text = ", ".join(_show(item, depth - 1) for item in items)
    if isinstance(value, Data):
        return f"Data({text})"
    if isinstance(value, list):
        return f"[{text}]"
    return f"({text},)" if len(value) == 1 else f"({text})"
