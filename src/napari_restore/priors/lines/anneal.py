"""Simulated annealing of Eq. 6, the MRF paper's minimizer."""

import numpy as np

from ...core.execution import ExecutionContext
from ...core.geometry import Shape, Spacing, Volume
from ...numerics.jit import kernel
from .energy import EnergyModel, LevelData

_FINAL_TEMPERATURE = 0.02
_MAX_STEP = 2.5  # in conditional standard deviations of a pixel given its neighbors
_MAX_JUMP = 2.5  # in sigmas; used for 1 proposal in 4, so that lines still change at low temperatures


def run_annealing(
    field: Volume,
    data: LevelData,
    model: EnergyModel,
    initial_temperature: float,
    sweep_count: int,
    seed: int,
    context: ExecutionContext,
) -> None:
    """Run Metropolis sweeps in place on the (Z, Y, X) `field`, with a geometric cooling schedule."""
    weights, line_cost = model.axis_weights, 2 * model.gamma
    temperatures = np.geomspace(initial_temperature, _FINAL_TEMPERATURE, sweep_count)
    for sweep_index, temperature in enumerate(temperatures):
        context.raise_if_cancelled()
        step = _MAX_STEP * (temperature / (1 + 2 * sum(model.link_weights))) ** 0.5
        terms = (model.stiffness, line_cost, model.threshold)
        stream = np.uint64(seed << 20 | sweep_index)
        _run_metropolis_sweep(
            field, data.image, data.sqrt_sigma, weights, terms, temperature, step, stream, data.start
        )


@kernel
def _hash_counter(state: np.uint64) -> np.uint64:
    """Apply SplitMix64. Counter-based random numbers are independent of the tiling and the threads."""
    state += np.uint64(0x9E3779B97F4A7C15)
    state = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    state = (state ^ (state >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return state ^ (state >> np.uint64(31))


@kernel
def _run_metropolis_sweep(
    field: Volume,
    image: Volume,
    sqrt_sigma: Volume,
    weights: Spacing,
    terms: tuple[float, float, float],
    temperature: float,
    step: float,
    stream: np.uint64,
    start: Shape,
) -> None:
    """Run one red-black sweep that accepts proposals with probability `exp(-delta_E / temperature)`."""
    depth, height, width = field.shape
    stiffness, line_cost, threshold = terms
    for color in range(2):
        for z in range(depth):
            plane = start[0] + z if weights[0] else 0  # uncoupled planes share a random stream
            for y in range(height):
                row_hash = _hash_counter(
                    _hash_counter(_hash_counter(stream) + np.uint64(plane)) + np.uint64(start[1] + y)
                )
                for x in range((color + plane + y + start[1] + start[2]) & 1, width, 2):
                    bits = _hash_counter(row_hash + np.uint64(start[2] + x))
                    uniform = (np.int64(bits >> np.uint64(40)) + 0.5) / 2**24
                    proposal = (np.int64(bits >> np.uint64(16) & np.uint64(2**24 - 1)) + 0.5) / 2**23 - 1
                    sigma, old_value = sqrt_sigma[z, y, x] * sqrt_sigma[z, y, x], field[z, y, x]
                    new_value = old_value + sigma * proposal * (step if bits & np.uint64(3) else _MAX_JUMP)
                    energy_change = (new_value - old_value) * (new_value + old_value - 2 * image[z, y, x])
                    for weight, k, j, i in (
                        (weights[0], z - 1, y, x),
                        (weights[0], z + 1, y, x),
                        (weights[1], z, y - 1, x),
                        (weights[1], z, y + 1, x),
                        (weights[2], z, y, x - 1),
                        (weights[2], z, y, x + 1),
                    ):
                        if 0 <= k < depth and 0 <= j < height and 0 <= i < width:
                            variance = (sqrt_sigma[z, y, x] * sqrt_sigma[k, j, i]) ** 2
                            limit, line_energy = threshold * threshold * variance, line_cost * variance
                            old_square = (old_value - field[k, j, i]) ** 2
                            new_square = (new_value - field[k, j, i]) ** 2
                            energy_change += weight * (
                                stiffness * new_square if new_square <= limit else line_energy
                            )
                            energy_change -= weight * (
                                stiffness * old_square if old_square <= limit else line_energy
                            )
                    if energy_change < -2 * sigma * sigma * temperature * np.log(np.float32(uniform)):
                        field[z, y, x] = new_value
