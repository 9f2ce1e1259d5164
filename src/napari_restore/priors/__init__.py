"""The registry of priors. Other packages use a prior only through these functions and `Prior`."""

from collections.abc import Sequence
from importlib import import_module
from typing import cast

from ..core.execution import ExecutionContext
from ..core.tile import Tile
from .protocol import Prior, PriorInputs, PriorModule

# Module by value of the option `prior`. Each is imported on first use, so a run loads only its own kernels.
_MODULE_NAMES = {"patches": ".patches", "lines": ".lines", "smooth": ".smooth"}


def prepare_tile(tile: Tile, inputs: PriorInputs) -> Tile:
    """Apply the preprocessing of the prior that `inputs.settings` selects."""
    return _load_module(inputs).prepare_tile(tile, inputs)


def fit_prior(sample: Sequence[Tile], inputs: PriorInputs, context: ExecutionContext) -> Prior:
    """Fit the prior that `inputs.settings` selects to prepared tiles."""
    return _load_module(inputs).fit_prior(sample, inputs, context)


def _load_module(inputs: PriorInputs) -> PriorModule:
    return cast(PriorModule, import_module(_MODULE_NAMES[inputs.settings.prior], __name__))
