"""The public functions."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any

from .arrays.stack import Stack
from .core.axes import parse_axis_names
from .core.execution import CancelEvent, ProgressCallback, create_context
from .core.modes import Mode
from .noise.model import NoiseModel
from .pipeline.executor import Executor
from .pipeline.fitting import ModelFitter, NoiseOption
from .pipeline.result import Restoration, validate_output_names
from .pipeline.tiling import check_memory
from .settings import DEFAULTS, Settings


def restore_repeats(
    frames: Any,
    *,
    axes: str | None = None,
    spacing: Sequence[float] | None = None,
    prior: str = DEFAULTS.prior,
    strength: float = DEFAULTS.strength,
    mi: str = DEFAULTS.mi,
    noise: NoiseOption | None = None,
    keep: Sequence[str] = (),
    lazy: bool | None = None,
    threads: int | None = None,
    progress: ProgressCallback | None = None,
    cancel: CancelEvent | None = None,
    **options: Any,
) -> Restoration:
    """Combine repeated acquisitions of one scene into one image with less noise than their average.

    Parameters
    ----------
    frames : array or list of arrays
        Two or more repeats: a list, or one array with an R axis. NumPy, dask, zarr, xarray, memory-mapped
        and multiscale data of any real dtype is accepted. NaN and infinity are missing. It is not modified.
    axes : str, optional
        One label for each axis, in any order and case: R repeats, T time, C channel or colour, Z, Y, X,
        and _ for any other. Only Z, Y and X are smoothed across. By default the last two axes are YX and
        the first is R. Named xarray dimensions serve as `axes`.
    spacing : sequence of float, optional
        The pixel size along each spatial axis, in the order of `axes`. Only the ratios matter.
    prior : {"patches", "lines", "smooth"}
        The model of a clean image: patches learned from this image, the line fields of [2]_,
        or the smoothness of [1]_.
    strength : float
        From 0, which returns the average, to 10. The default, 1, minimizes the error.
    mi : {"gaussian", "parzen", "off"}
        The form of the mutual information term: closed, or with the much slower Parzen densities of [1]_.
    noise, keep, lazy, threads, progress, cancel
        As for `restore_image`. `noise` is that of one frame.
    **options
        `align=False` skips registration, and `weights` gives each frame's data weight.
        `napari_restore.settings.OPTIONS` lists the others, among them both papers' parameters.

    Returns
    -------
    Restoration
        Its `image` is float32, in the input's units, and has the input's axes without R.
        `print(result)` reports the noise, what was done to the frames, and the estimated gain.

    Raises
    ------
    InputError
        For invalid input or options, and for frames that are clearly not repeats of one scene.

    Warns
    -----
    InputWarning
        For an option that has no effect with the other options, and for noise that cannot be measured.

    Notes
    -----
    The frames are aligned to the first, matched in brightness, cleared of spikes and weighted by their
    noise, which is measured from their differences. The prior then restores their average. Noise is
    independent between repeats, so mutual information between their residuals is structure that was
    removed, and is penalised [1]_. What all frames share, such as fixed-pattern noise, counts as signal.

    References
    ----------
    .. [1] Y. Chen, H. Wang, T. Fang and J. Tyan, "Mutual Information Regularized Bayesian Framework for
       Multiple Image Restoration".
    .. [2] K. S. Kumar, P. K. Nanda and U. B. Desai, "A Modular Integration and Multiresolution Framework
       for Image Restoration".

    Examples
    --------
    >>> from napari_restore import restore_repeats, samples
    >>> frames = samples.fluorescence(frames=4, size=128).data
    >>> result = restore_repeats(frames)
    >>> result.image.shape, result.equivalent_frames > 8
    ((128, 128), True)
    """
    settings = Settings.from_options(prior=prior, strength=strength, mi=mi, **options)
    stack = Stack.from_array(frames, axes, spacing, Mode.REPEATS)
    return _restore_stack(stack, settings, noise, keep, lazy, threads, progress, cancel)


def restore_image(
    image: Any,
    *,
    axes: str | None = None,
    spacing: Sequence[float] | None = None,
    prior: str = DEFAULTS.prior,
    strength: float = DEFAULTS.strength,
    solver: str = DEFAULTS.solver,
    noise: NoiseOption | None = None,
    keep: Sequence[str] = (),
    lazy: bool | None = None,
    threads: int | None = None,
    progress: ProgressCallback | None = None,
    cancel: CancelEvent | None = None,
    **options: Any,
) -> Restoration:
    """Remove the noise from a single image, volume or series.

    Parameters
    ----------
    image : array
        NumPy, dask, zarr, xarray, memory-mapped or multiscale data of any real type. NaN and infinity
        are missing values, and are preserved. It is not modified.
    axes : str, optional
        One label for each axis, in any order and case: R repeats, T time, C channel or colour, Z, Y, X,
        and _ for any other. Only Z, Y and X are smoothed across. By default the last two axes are YX and
        the others are unlabeled. Named xarray dimensions serve as `axes`.
    spacing : sequence of float, optional
        The pixel size along each spatial axis, in the order of `axes`. Only the ratios matter.
    prior : {"patches", "lines", "smooth"}
        The model of a clean image: patches learned from this image, the line fields of [1]_,
        or plain smoothness.
    strength : float
        From 0, which returns the input, to 10. The default, 1, minimizes the error.
    solver : {"soft", "gnc", "anneal"}
        For `prior="lines"`: soft lines, graduated non-convexity, or the simulated annealing of [1]_.
    noise : NoiseModel, path or float, optional
        A model, the file of a saved one, or the standard deviation of white noise. By default it is measured.
    keep : sequence of str
        Attributes of the result to compute in the same pass, such as "uncertainty" or "levels".
        Others are computed when they are first read.
    lazy : bool, optional
        Whether the result holds dask arrays. By default it does if the input is not in memory.
    threads : int, optional
        By default, one for each core. The result does not depend on it.
    progress : callable, optional
        Called, from any thread, with the completed fraction.
    cancel : threading.Event, optional
        Set it to stop the call, which then raises `Cancelled`.
    **options
        `alpha=True` leaves the last channel as it is. `napari_restore.settings.OPTIONS` lists the others,
        among them the paper's parameters.

    Returns
    -------
    Restoration
        Its `image` is float32, in the input's units, and has the input's axes.

    Raises
    ------
    InputError
        For invalid input or options, and for a result that cannot fit in memory.

    Warns
    -----
    InputWarning
        For an option that has no effect with the other options, and for noise that cannot be measured.

    Notes
    -----
    Each channel's noise and prior are learned from a bounded sample, and then applied block by block,
    from the coarse levels of a pyramid to the fine [1]_. One image cannot always tell noise from fine
    texture. Where there are repeats, use `restore_repeats`, or pass a model measured from them as `noise`.

    References
    ----------
    .. [1] K. S. Kumar, P. K. Nanda and U. B. Desai, "A Modular Integration and Multiresolution Framework
       for Image Restoration".

    Examples
    --------
    >>> from napari_restore import restore_image, samples
    >>> sample = samples.fluorescence(size=128)
    >>> result = restore_image(sample.data[0])
    >>> bool((result.image - sample.truth).std() < (sample.data[0] - sample.truth).std() / 2)
    True
    """
    settings = Settings.from_options(prior=prior, strength=strength, solver=solver, **options)
    stack = Stack.from_array(image, axes, spacing, Mode.IMAGE)
    return _restore_stack(stack, settings, noise, keep, lazy, threads, progress, cancel)


def estimate_noise(
    data: Any,
    *,
    axes: str | None = None,
    spacing: Sequence[float] | None = None,
    threads: int | None = None,
    progress: ProgressCallback | None = None,
    cancel: CancelEvent | None = None,
    **options: Any,
) -> NoiseModel:
    """Measure the noise of one frame, from repeats or from a single image.

    Parameters
    ----------
    data : array or list of arrays
        A list, or an array with R in `axes`, is taken as repeats. Anything else is taken as one image.
    axes, spacing, threads, progress, cancel, **options
        As for `restore_repeats` or `restore_image`.

    Returns
    -------
    NoiseModel
        One model for each channel, in the input's units: the same that the restorers measure. Print it,
        save it, or pass it as `noise`, so that every condition of an experiment is treated alike.

    Notes
    -----
    A model holds the variance against the signal, its change with position, and the correlation between
    neighbours. Repeats give these from their differences, as their noise is independent [1]_.
    A single image gives them from its least structured regions, which is less certain.

    References
    ----------
    .. [1] Y. Chen, H. Wang, T. Fang and J. Tyan, "Mutual Information Regularized Bayesian Framework for
       Multiple Image Restoration".

    Examples
    --------
    >>> import numpy as np
    >>> from napari_restore import estimate_noise
    >>> frames = np.random.default_rng(0).normal(100, 5, (3, 128, 128))
    >>> round(estimate_noise(frames, axes="RYX").channels[0].sigma)
    5
    """
    labels = parse_axis_names(getattr(data, "dims", ())) if axes is None else str(axes).upper()
    mode = Mode.REPEATS if isinstance(data, list | tuple) or "R" in labels else Mode.IMAGE
    settings = Settings.from_options(**options)
    stack = Stack.from_array(data, axes, spacing, mode).prepare_for_reading()
    with create_context(threads, progress, cancel) as context:
        return ModelFitter(stack, settings, context.create_subtask(0)).estimate_noise(context)


RESTORE_FUNCTIONS: dict[Mode, Callable[..., Restoration]] = {
    Mode.IMAGE: restore_image,
    Mode.REPEATS: restore_repeats,
}


def _restore_stack(
    stack: Stack,
    settings: Settings,
    noise: NoiseOption | None,
    keep: Sequence[str],
    lazy: bool | None,
    threads: int | None,
    progress: ProgressCallback | None,
    cancel: CancelEvent | None,
) -> Restoration:
    for warning in settings.find_ignored_options(stack.mode):
        warnings.warn(warning, stacklevel=3)
    keep = validate_output_names(keep)
    lazy = stack.is_lazy if lazy is None else lazy
    if not lazy:
        check_memory(stack)
    stack = stack.prepare_for_reading()
    with create_context(threads, progress, cancel) as context:
        fitter = ModelFitter(stack, settings, context.create_subtask(0))
        channels = fitter.fit_channels(noise, context.create_subtask(0.9 if lazy else 0.25))
        checksums = None if lazy or stack.is_small else stack.compute_checksums(context.create_subtask(0))
        result = Restoration(Executor(fitter.loader, settings, channels), lazy, threads, checksums)
        result._compute_attributes(["image", *keep], context)
    for warning in result.warnings:
        warnings.warn(warning, stacklevel=3)
    return result
