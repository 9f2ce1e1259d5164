import pytest

from napari_restore.plugin.widgets.progress_panel import EtaEstimator, format_duration


def test_slow_start_is_excluded_from_the_estimate():
    estimator = EtaEstimator(0, 0)
    assert [estimator.estimate_remaining_seconds(second, second / 10_000) for second in range(1, 11)] == [
        None
    ] * 10
    for step in range(1, 7):
        remaining_seconds = estimator.estimate_remaining_seconds(10 + 5 * step, 0.001 + 0.05 * step)
    assert remaining_seconds == pytest.approx(69.9)
    # The estimate counts down between progress reports.
    assert estimator.estimate_remaining_seconds(42, 0.001 + 0.05 * 6) == pytest.approx(67.9)


def test_estimate_is_available_after_the_maximum_warmup():
    assert EtaEstimator(0, 0).estimate_remaining_seconds(40, 0.001) == pytest.approx(39_960)


def test_format_duration_selects_the_unit():
    assert [format_duration(seconds) for seconds in (0.1, 200, 7200)] == ["1 s", "3 min", "2.0 h"]
