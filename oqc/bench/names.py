"""Names that tell a benchmark's layers apart."""

from collections.abc import Sequence

from oqc.config.settings import FFNSettings


def entry_name(ffn: FFNSettings, among: Sequence[FFNSettings]) -> str:
    """The variant, and the values in which it differs from others of that name: `oqc_lr rank=16`."""
    form = {"factored"}
    own = ffn.model_dump(exclude=form)
    others = [other.model_dump(exclude=form) for other in among if other.name == ffn.name]
    keys: set[str] = set()
    for other in others:
        # A key that the other lacks mostly follows from one that differs, as the groups do from the base layer.
        keys |= {key for key in own.keys() & other.keys() if own[key] != other[key]} or own.keys() - other.keys()
    name = " ".join([ffn.name, *(f"{key}={_written(value)}" for key, value in own.items() if key in keys)])
    return name + (", direct form" if ffn.options.get("factored") is False else "")


def _written(value: object) -> str:
    """Write a value as on the command line."""
    return "null" if value is None else str(value).lower() if isinstance(value, bool) else str(value)
