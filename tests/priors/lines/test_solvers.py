import numpy as np
import pytest
from paper_scenes import degrade_image, load_photograph

from napari_restore.core.execution import ExecutionContext
from napari_restore.priors.lines.energy import EnergyModel, LevelData
from napari_restore.priors.lines.solvers import Solver

MU, GAMMA = 1.0, 2.0


@pytest.fixture(scope="module")
def noisy():
    image, sigma = degrade_image(load_photograph("camera")[40:136, 80:176], 10)
    return (image / sigma).astype(np.float32)[None]


def run_solver(noisy, solver):
    model = EnergyModel(2 * MU, GAMMA, (GAMMA / MU) ** 0.5, (0.0, 1.0, 1.0))
    return solver.solve(noisy, LevelData(noisy, np.ones_like(noisy), (0, 0, 0)), model, ExecutionContext())


def compute_energy(field, noisy):
    cliques = sum(np.minimum(MU * np.diff(field, axis=axis) ** 2, GAMMA).sum() for axis in (1, 2))
    return cliques + ((noisy - field) ** 2).sum() / 2


def test_gnc_and_slow_annealing_reach_about_the_same_low_energy(noisy):
    solvers = (Solver("anneal", 1), Solver("anneal"), Solver("anneal", 600), Solver("gnc"))
    quenched, default, slow, gnc = (compute_energy(run_solver(noisy, solver), noisy) for solver in solvers)
    assert compute_energy(noisy, noisy) > quenched > default > slow
    assert gnc < default
    assert gnc == pytest.approx(slow, rel=0.02)


def test_annealing_is_reproducible_and_depends_on_seed_and_temperature(noisy):
    default = run_solver(noisy, Solver("anneal", 20))
    np.testing.assert_array_equal(run_solver(noisy, Solver("anneal", 20)), default)
    for other in (Solver("anneal", 20, seed=1), Solver("anneal", 20, temperature=0.1)):
        assert np.abs(run_solver(noisy, other) - default).max() > 0.1
