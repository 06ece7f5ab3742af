"""The choices that a user can make about reading a file and modelling its columns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from fastlogreg.files.options import Reading
from fastlogreg.inference.weights import WeightType

__all__ = ["Reading", "Roles"]


@dataclass(frozen=True)
class Roles:
    """What the columns are for. Those that are not named are typed from their cells."""

    target: str | None = None  # the last column, unless named
    positive: str | None = None
    ordinal: Sequence[str] | bool = False  # the labels from low to high; True if they are numbers
    weight: str | None = None
    groups: str | None = None  # clusters, for robust standard errors
    drop: Sequence[str] = ()
    numeric: Sequence[str] = ()
    categorical: Sequence[str] = ()
    text: Sequence[str] = ()
    reference: Mapping[str, str] = field(default_factory=dict)
    match_case: bool = False
    weight_type: WeightType | None = None  # unstated, whole numbers are frequencies
    trials: str | None = None  # the target then counts the successes among these

    def __post_init__(self) -> None:
        for other in ("weight", "weight_type", "ordinal", "positive") if self.trials else ():
            if getattr(self, other) not in (None, False):
                raise ValueError(
                    f"`{other}` cannot be combined with `trials`: the target counts successes, "
                    "and each row weighs as much as its trials."
                )
