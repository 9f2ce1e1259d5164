import numpy as np
import pytest

from napari_restore import samples

GENERATORS = [samples.fluorescence, samples.ultrasound, samples.ct, samples.degraded]


@pytest.mark.parametrize("generate", GENERATORS)
def test_samples_are_seeded_and_unbiased(generate):
    sample = generate(size=96)
    assert np.array_equal(sample.data, generate(size=96).data)
    assert not np.array_equal(sample.data, generate(size=96, seed=1).data)
    assert sample.data.ndim == len(sample.axes)
    assert sample.truth.shape == sample.data.shape[-2:]
    noise = sample.data - sample.truth
    assert abs(noise.mean()) < 0.05 * noise.std()


def test_fluorescence_variance_is_linear_in_signal():
    sample = samples.fluorescence(size=128, frames=16)
    slope, _ = np.polyfit(sample.truth.ravel(), sample.data.var(axis=0, ddof=1).ravel(), 1)
    assert slope == pytest.approx(4, rel=0.1)


def test_speckle_variance_and_correlation_increase_with_depth():
    sample = samples.ultrasound(size=128)
    top, bottom = ((sample.data - sample.truth)[:, rows] for rows in (slice(16), slice(-16, None)))

    def compute_correlation(noise):
        return np.mean(noise[..., 2:] * noise[..., :-2]) / noise.var()

    assert bottom.std() > 1.4 * top.std()
    assert compute_correlation(bottom) > compute_correlation(top) + 0.2


def test_fbp_noise_has_a_ramp_spectrum_and_independent_fields():
    fields = samples.fbp_noise(96, 3)
    assert np.mean(fields**2) == pytest.approx(1, rel=1e-4)
    assert abs(np.mean(fields[0] * fields[1])) < 0.05
    power = (np.abs(np.fft.fft2(fields)) ** 2).mean(axis=0)
    frequency = np.hypot(*np.meshgrid(*[np.fft.fftfreq(96)] * 2))
    low, high = (power[np.abs(frequency - center) < 0.015].mean() for center in (0.05, 0.15))
    assert 2 < high / low < 3.5


def test_degraded_snr_matches_mrf_paper():
    sample = samples.degraded(size=128)
    snr = 10 * np.log10(sample.truth.var() / (sample.data - sample.truth).var())
    assert snr == pytest.approx(5.75, abs=0.15)
