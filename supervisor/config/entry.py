"""What every object in a settings file has in common."""

from typing import Any

from pydantic import BaseModel, ConfigDict, model_validator

from pepe.supervisor.config.values import without_nulls


class Entry(BaseModel):
    """An object in the file. `null` means unset, and unknown keys are kept.

    The line under each field is its meaning in docs/config-reference.md, which `make docs` reads from the source.
    """

    model_config = ConfigDict(extra="allow", frozen=True, strict=True, defer_build=True, protected_namespaces=())

    @model_validator(mode="before")
    @classmethod
    def _unset_nulls(cls, value: Any) -> Any:
        return without_nulls(value)
