"""The structured report of a run, whose text `print(result)` shows."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum, auto
from itertools import groupby
from textwrap import indent

import numpy as np

from ..arrays.stack import VolumeIndex
from ..core.axes import SPATIAL_AXES, UNLABELED_AXIS
from ..core.execution import ExecutionContext
from ..frames.survey import Survey
from ..noise.model import format_number
from .accuracy import Gain, is_noise_unmeasured
from .channels import get_channel_index
from .defect_summary import DefectSummary, count_channel_pixels, summarize_defects
from .executor import Executor

UNMEASURED_NOISE_MESSAGE = "The noise could not be measured, so the uncertainty is unknown (NaN)."
_MAX_LISTED_VOLUMES, _MAX_LISTED_FRAMES = 3, 5
_MIN_REPORTED_ROUNDING = 0.25  # in noise standard deviations
_MIN_REPORTED_ERROR_DB = 0.5
_MIN_DISAGREEING_PIXELS = 30


class Topic(StrEnum):
    """The subject of a finding."""

    SUMMARY = auto()
    NOISE = auto()
    FRAMES = auto()
    DEFECTS = auto()
    UNCHANGED = auto()
    GAIN = auto()
    PRECISION = auto()


@dataclass(frozen=True)
class Finding:
    """One item of a report.

    Attributes
    ----------
    text : str
        One or more lines.
    conclusion : str
        A final sentence that an interface may emphasize, or "".
    channel_index : int, optional
        None if the finding applies to the whole result.
    """

    topic: Topic
    text: str
    conclusion: str = ""
    channel_index: int | None = None

    def __str__(self) -> str:
        return f"{self.text} {self.conclusion}".rstrip()


@dataclass(frozen=True)
class Report:
    """What was measured and done. The findings of one channel are consecutive."""

    findings: Sequence[Finding]

    def __str__(self) -> str:
        sections = []
        for channel_index, findings in groupby(self.findings, lambda finding: finding.channel_index):
            text = "\n".join(map(str, findings))
            sections.append(
                text if channel_index is None else f"Channel {channel_index}:\n{indent(text, '  ')}"
            )
        return "\n".join(sections)


def build_report(executor: Executor, context: ExecutionContext, *, sample_only: bool) -> Report:
    """For repeats, `executor.estimate_accuracy` must have been called. See also `summarize_defects`."""
    stack, settings, channels = executor.stack, executor.settings, executor.channels
    subject = f"{stack.frame_count} frames" if stack.frame_count > 1 else "one image"
    size = " x ".join(map(str, stack.result_shape))
    axes = "" if UNLABELED_AXIS in stack.result_axes else f" ({stack.result_axes})"
    method = f"the {settings.prior} prior at strength {settings.strength:g}"
    text = f"Restored {subject} of {size}{axes} with {method}."
    findings, indices = [Finding(Topic.SUMMARY, text)], list(range(len(channels)))
    if len(channels) > 1 and channels[0] is channels[1]:
        text = "The picture is mostly grey, so its colours share one noise model and prior."
        findings.append(Finding(Topic.SUMMARY, text))
        indices = [1, *indices[3:]]
    summaries = context.map_with_context(
        lambda index, subtask: summarize_defects(executor, index, subtask, sample_only=sample_only), indices
    )
    surveys = sorted(executor.loader.surveys.values.copy().items()) if stack.frame_count > 1 else []
    for index, summary in zip(indices, summaries, strict=True):
        channel_surveys = {key: survey for key, survey in surveys if get_channel_index(stack, key) == index}
        findings += (
            replace(finding, channel_index=index if len(indices) > 1 else None)
            for finding in _describe_channel(executor, index, channel_surveys, summary)
        )
    if settings.alpha:
        findings.append(Finding(Topic.SUMMARY, "Alpha was left as it is."))
    return Report(tuple(findings))


def _describe_channel(
    executor: Executor, index: int, surveys: Mapping[VolumeIndex, Survey], summary: DefectSummary
) -> Iterator[Finding]:
    channel, has_repeats = executor.channels[index], executor.stack.frame_count > 1
    yield Finding(Topic.NOISE, str(channel.noise))
    yield from (Finding(Topic.FRAMES, line) for line in _describe_surveys(surveys))
    is_smoothed = channel.noise.variances.any() or channel.prior.smooths_without_noise
    if has_repeats or is_smoothed:
        lines = describe_defects(summary)
        if (fraction := summary.pixel_count / count_channel_pixels(executor, index)) < 1:
            lines.append(
                f"Only a sample of {format_number(100 * fraction, 2)}% of the pixels was examined for "
                "saturation, defects and disagreement."
            )
        yield from (Finding(Topic.DEFECTS, line) for line in lines)
    if not is_smoothed:
        text = f"Nothing was removed: the result is the {'average' if has_repeats else 'input'}."
        yield Finding(Topic.UNCHANGED, text, UNMEASURED_NOISE_MESSAGE if is_noise_unmeasured(channel) else "")
    elif channel.multiframe_indices:
        yield _describe_gain(executor.accuracies[index].gain, channel.used_frame_count)
    offset = channel.normalization.offset
    if (
        0
        < _MIN_REPORTED_ROUNDING * channel.noise.sigma
        < (step := float(np.spacing(np.float32(abs(offset)))))
    ):
        yield Finding(
            Topic.PRECISION,
            f"Near {offset:.3g}, float32 rounds the result to steps of {step:.3g}, coarse beside the noise. "
            "Subtract that offset before restoring.",
        )


def _describe_gain(gain: Gain, frame_count: int) -> Finding:
    equivalent_count = format_number(frame_count * 10 ** (gain.db / 10), 2)
    error = f" +/- {gain.standard_error_db:.1f}" if gain.standard_error_db > _MIN_REPORTED_ERROR_DB else ""
    return Finding(
        Topic.GAIN,
        f"Estimated gain: {gain.db:.1f}{error} dB over the plain average.",
        f"These {frame_count} frames are now as good as about {equivalent_count} averaged.",
    )


def _describe_surveys(surveys: Mapping[VolumeIndex, Survey]) -> list[str]:
    if len(surveys) == 1:
        return describe_survey(*surveys.values())
    # Volumes with dropped frames are listed first.
    listed = sorted(surveys, key=lambda index: not surveys[index].dropped)[:_MAX_LISTED_VOLUMES]
    lines = [f"At {list(index)}: {line}" for index in listed for line in describe_survey(surveys[index])]
    if omitted_count := len(surveys) - len(listed):
        lines.append(f"The frames at {omitted_count} more positions are in result.surveys.")
    return lines


def describe_survey(survey: Survey) -> list[str]:
    """Return lines on the dropped frames, drift, brightness and weights of one volume's repeats."""
    used, dropped = survey.used_indices, sorted(survey.dropped.items())
    lines = [f"Dropped frame {index}: {reason}." for index, reason in dropped[:_MAX_LISTED_FRAMES]]
    if len(dropped) > _MAX_LISTED_FRAMES:
        lines.append(f"Dropped {len(dropped) - _MAX_LISTED_FRAMES} more frames.")
    if len(used) == 1:
        return [*lines, f"Only frame {used[0]} is left, so it was restored as a single image."]
    lines.append(_describe_drift(survey))
    if not survey.shares_structure:
        lines.append(
            "The frames share little structure: the field is empty or very dim, or they are not repeats."
        )
    gains, weights = survey.gains[used], survey.weights[used]
    if np.ptp(gains) > 0:
        lines.append(
            f"Brightness ran from {gains.min():.1%} to {gains.max():.1%} of the frames' mean, "
            "and was matched to that mean."
        )
    elif survey.offsets.any():
        lines.append("The frames differed in background level, and were matched to their mean.")
    if not np.allclose(weights, gains / gains.sum()):
        lines.append(
            f"The frames have unequal weights, from {weights.min():.2g} (frame {used[weights.argmin()]}) "
            f"to {weights.max():.2g} (frame {used[weights.argmax()]})."
        )
    return lines


def _describe_drift(survey: Survey) -> str:
    used, distances = survey.used_indices, np.linalg.norm(survey.shifts, axis=1)
    if not (shifted_count := np.count_nonzero(distances)):
        return "No frame was shifted."
    farthest = int(distances.argmax())
    shifts = zip(SPATIAL_AXES, survey.shifts[farthest], strict=True)
    components = ", ".join(f"{label} {shift:+.2f}" for label, shift in shifts if shift)
    reference = f"frame {used[0]}"
    if survey.reference_channel is not None:
        reference = f"the result of channel {survey.reference_channel}"
    elif distance := distances[used[0]]:
        reference = f"the centre of their jitter, {distance:.2f} px from {reference}"
    return (
        f"Drift: shifted {shifted_count} of {len(used)} frames onto {reference}, by up to "
        f"{distances[farthest]:.2f} px (frame {farthest}: {components}). Fewer frames cover the edges."
    )


def describe_defects(summary: DefectSummary) -> list[str]:
    """Return lines on spikes, defective pixels and disagreement."""
    pixel_count, disagreeing_count, counts = summary

    def format_percentage(count: int) -> str:
        return np.format_float_positional(100 * count / pixel_count, 2, fractional=False, trim="-") + "%"

    lines = []
    if counts.spikes:
        lines.append(
            f"Spikes, such as cosmic rays: {counts.spikes:,} in the {pixel_count:,} pixels examined. "
            "Those pixels were taken from the other frames."
        )
    if counts.hot or counts.dead:
        lines.append(
            f"Hot pixels: {counts.hot:,}, and dead pixels: {counts.dead:,}, in the {pixel_count:,} pixels "
            "examined. They were left as they are, and kept from spreading."
        )
    for count, predicate in (
        (counts.saturated, "are saturated, so their true intensity is unknown"),
        (counts.blank, "lie in blank regions, and were left as they are"),
        (counts.missing, "are missing (NaN or infinite), and stay so"),
    ):
        if count:
            lines.append(f"{format_percentage(count)} of the pixels {predicate}.")
    if disagreeing_count >= _MIN_DISAGREEING_PIXELS:
        lines.append(
            f"The repeats disagree in {format_percentage(disagreeing_count)} of the field, where the sample "
            "moved or changed. The result there is a blend, and may show a double image: see the "
            "disagreement map."
        )
    return lines
