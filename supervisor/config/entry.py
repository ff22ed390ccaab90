"""What every object in a settings file has in common."""

from typing import Any, Self

from pydantic import BaseModel, ConfigDict, model_validator

from pepe.supervisor.config.values import without_nulls

_EMPTY: dict[object, type[object]] = {list: list, dict: dict}


class Entry(BaseModel):
    """An object in the file. `null` means unset, and unknown keys are kept.

    The line under each field is its meaning in docs/config-reference.md, which `make docs` reads from the source.
    """

    model_config = ConfigDict(extra="allow", frozen=True, strict=True, defer_build=True, protected_namespaces=())

    @model_validator(mode="before")
    @classmethod
    def _unset_nulls(cls, value: Any) -> Any:
        return without_nulls(value)

    @classmethod
    def model_construct(cls, _fields_set: set[str] | None = None, **values: Any) -> Self:
        """Left to pydantic, each empty list or dict costs a parse of its type's signature, every time."""
        fields = cls.model_fields
        empty = {name: kind() for name, field in fields.items() if (kind := _EMPTY.get(field.default_factory))}
        given = values.keys() & fields.keys() if _fields_set is None else _fields_set
        return super().model_construct(given, **{**empty, **values})
