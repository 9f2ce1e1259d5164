import numpy as np
import pytest

from napari_restore.priors.lines import homotopy


def evaluate_hyperbola(theta):
    """A convex objective with its minimum at 3. Undamped Newton steps diverge from a distance above 1."""
    root = np.sqrt(1 + (theta - 3) ** 2)
    return 1e3 * root.sum(), 1e3 * (theta - 3) / root, np.diag(1e3 / root**3)


@pytest.mark.parametrize("start", [(0.0, 9.0), (-20.0, 3.0), (3.0, 3.0)])
def test_path_converges_where_undamped_newton_diverges(start):
    np.testing.assert_allclose(homotopy.track_path(evaluate_hyperbola, np.array(start)), 3, atol=2e-3)


def test_unbounded_objective_gives_a_finite_point():
    def evaluate_unbounded(theta):
        root = np.sqrt(1 + theta**2)
        return 1e3 * (root + 2 * theta).sum(), 1e3 * (theta / root + 2), np.diag(1e3 / root**3 + 1e-12)

    assert -np.inf < homotopy.track_path(evaluate_unbounded, np.zeros(1))[0] < 0
