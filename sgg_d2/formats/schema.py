"""Field types that annotation and prediction records share."""

from typing import Annotated

from msgspec import Meta

Id = int | str
# Bounds also turn away NaN and infinity.
Coordinate = Annotated[float, Meta(ge=-1e9, le=1e9)]
Box = tuple[Coordinate, Coordinate, Coordinate, Coordinate]
Score = Annotated[float, Meta(ge=0, le=1e30)]
