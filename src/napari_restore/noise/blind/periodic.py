"""White noise beneath a periodic scene, such as a lattice, which has no flat blocks."""

import numpy as np

from ..statistics import compute_ramp
from .dct import BlockDct

_MIN_BLOCKS_PER_COEFFICIENT = 5
_CORNER_QUANTILE = 0.9
_EDGE_TOLERANCE = 1.1  # on the Marchenko-Pastur spread, for overlapping blocks and uneven weights
# The floor relative to the power at the highest frequencies. Any white texture has 1, and is not noise.
_FLOOR_RATIO_RANGE = (0.8, 0.6)


def estimate_subspace_variance(dct: BlockDct) -> float:
    """Return the noise variance from the principal components of the blocks, or 0 if they do not show it.

    The blocks of a periodic scene lie in a small subspace. White noise alone fills the other directions,
    whose eigenvalues then follow the Marchenko-Pastur law. That must hold for the lower half of them.
    """
    weights = (dct.weights / dct.weights.sum()).astype(np.float32)
    coefficients = dct.coefficients[:, 1:]
    aspect = coefficients.shape[1] / dct.count_independent_blocks(dct.weights)
    if aspect > 1 / _MIN_BLOCKS_PER_COEFFICIENT:
        return 0.0
    covariance = (coefficients.T * weights @ coefficients).astype(float)
    eigenvalues = np.linalg.eigvalsh(covariance)
    median = float(np.median(eigenvalues))
    if not 0 < median * (1 - np.sqrt(aspect)) ** 2 < _EDGE_TOLERANCE * eigenvalues[0]:
        return 0.0
    bulk = eigenvalues[eigenvalues < _EDGE_TOLERANCE * median * (1 + np.sqrt(aspect)) ** 2].mean()
    laplacian = dct.laplacian[1:]
    corner_power = covariance.diagonal()[laplacian >= np.quantile(laplacian, _CORNER_QUANTILE)].mean()
    return float(bulk * compute_ramp(bulk / corner_power, _FLOOR_RATIO_RANGE))
