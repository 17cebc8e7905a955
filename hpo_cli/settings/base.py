"""The base class of all schemas, and the constrained types that they use."""

from collections.abc import Iterator
from enum import Flag, auto
from typing import Annotated, Any, ClassVar, get_args

from pydantic import BaseModel, ConfigDict, Field


class Scope(Flag):
    """What a setting affects."""

    ENV = auto()
    BUDGET = auto()
    METHOD = auto()
    SEED = auto()
    MONITORING = auto()  # the contents of the logs, but not what is learned
    LABEL = auto()
    EXECUTION = auto()  # nothing but speed and rounding

    TASK = ENV | BUDGET  # scores are comparable only within one task
    RESULT = TASK | METHOD | SEED
    RUN = RESULT | MONITORING  # must not change between the starts of one run
    ALL = RUN | LABEL | EXECUTION


class Settings(BaseModel):
    """An immutable section of the config.

    A field that is added to a released schema has a default: the value that gives the earlier behavior.
    `compute_config_hash` omits a field at that default, and stored configs without the key get it.
    """

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)
    default_scope: ClassVar[Scope] = Scope.METHOD  # of its fields, if no enclosing section declares one


Count = Annotated[int, Field(ge=1, le=10**12)]
Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]
UnitInterval = Annotated[float, Field(ge=0, le=1)]
OpenUnitInterval = Annotated[float, Field(gt=0, lt=1)]
Text = Annotated[str, Field(min_length=1, coerce_numbers_to_str=True)]
FunctionPath = Text  # `module.function`. A key of this type is always named `fn`.


def iterate_schemas(annotation: Any) -> Iterator[type[Settings]]:
    """Yield each `Settings` subclass in the type `annotation`, including the members of unions."""
    if isinstance(annotation, type) and issubclass(annotation, Settings):
        yield annotation
    for inner in get_args(annotation):
        yield from iterate_schemas(inner)
