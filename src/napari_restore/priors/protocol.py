"""The interface of a prior: it is fitted once to a sample, and then restores any tile."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from ..core.execution import ExecutionContext
from ..core.geometry import Mask, Shape, Spacing, Volume
from ..core.tile import Tile
from ..noise.model import ChannelNoise
from ..settings import Settings


@dataclass(frozen=True)
class PriorInputs:
    """What is known about one channel before its prior is fitted.

    Attributes
    ----------
    shape, spacing
        Of a whole volume.
    steps : sequence of Shape
        The pyramid's downsampling steps. A tile starts on a sample of the prior's coarsest level.
    noise : ChannelNoise
        Of one frame, in normalized units.
    scale : float
        One normalized unit, in the input's units.
    settings : Settings
    """

    shape: Shape
    spacing: Spacing
    steps: Sequence[Shape]
    noise: ChannelNoise
    scale: float
    settings: Settings


@dataclass(frozen=True)
class Estimate:
    """One pyramid level of a restored tile.

    Attributes
    ----------
    restored : (Z, Y, X) array
        In normalized units.
    lines : (3, Z, Y, X) bool array, optional
        Whether a line separates each pixel from its predecessor along Z, Y and X.
    """

    restored: Volume
    lines: Mask | None = None

    def get_plane(self, z: int) -> Estimate:
        return Estimate(self.restored[z : z + 1], None if self.lines is None else self.lines[:, z : z + 1])


class Prior(Protocol):
    """A fitted prior. It is immutable and picklable, and its results do not depend on the thread count."""

    @property
    def parameters(self) -> Sequence[Mapping[str, float]]:
        """For each level that it restores, fine to coarse, in the input's units."""

    @property
    def output_names(self) -> Sequence[str]:
        """The prior-specific outputs that its estimates contain."""

    @property
    def supports_batching(self) -> bool:
        """Whether `restore_tile` accepts `Tile.from_planes`, and restores each plane as it would alone."""

    @property
    def smooths_without_noise(self) -> bool:
        """Whether it changes an image whose noise model is zero."""

    def get_halo(self, strength: float) -> Shape:
        """Return the margin, in pixels, that a tile needs for its interior to match the whole image's."""

    def restore_tile(self, tile: Tile, strength: float, context: ExecutionContext) -> list[Estimate]:
        """Return each restored level, fine to coarse, with post-processing. `strength` is at least 1."""


class PriorModule(Protocol):
    """The functions that the module of a prior defines."""

    def prepare_tile(self, tile: Tile, inputs: PriorInputs) -> Tile:
        """Preprocess a tile, for both fitting and restoration."""

    def fit_prior(self, sample: Sequence[Tile], inputs: PriorInputs, context: ExecutionContext) -> Prior: ...
