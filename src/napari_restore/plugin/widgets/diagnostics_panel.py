"""The tabs that show a run's report, noise model, frame statistics and prior parameters."""

from collections.abc import Mapping
from dataclasses import dataclass
from html import escape
from itertools import groupby, islice
from typing import TYPE_CHECKING, Any

import numpy as np
from magicgui.widgets import Table
from qtpy.QtCore import Qt
from qtpy.QtWidgets import QHeaderView, QSizePolicy, QStyledItemDelegate, QTabWidget

from ...core.axes import SPATIAL_AXES
from .controls import create_column, create_combo_box, create_text_label
from .plots import BLUE, GREEN, ORANGE, CorrelationPlot, LinePlot, Series

if TYPE_CHECKING:
    from ...frames.survey import Survey
    from ...noise.model import NoiseModel
    from ...pipeline.report import Report
    from ...pipeline.result import Restoration

_MAX_SURVEY_COUNT = 200
_CURVE_POINT_COUNT = 48
_FRAME_PLOT_HEIGHT = 118  # pixels
_PARAMETER_LABELS = {"sigma2": "noise variance"}


@dataclass(frozen=True)
class Diagnostics:
    """The measurements of a result, without its arrays."""

    report: Report
    is_partial: bool  # whether only a region was restored
    noise: NoiseModel
    surveys: Mapping[str, Survey]  # by volume title
    parameters: list[list[Mapping[str, float]]]  # by level, then channel

    @classmethod
    def from_result(cls, result: Restoration, *, is_partial: bool = False) -> Diagnostics:
        report = result.report  # can add surveys to a lazy result
        outer_axes = [label for label in result.axes if label not in SPATIAL_AXES]
        names = [{"T": "Time", "C": "Channel"}.get(label, "Image") for label in outer_axes]
        surveys = {
            ", ".join(f"{name} {index}" for name, index in zip(names, volume_index, strict=True)): survey
            for volume_index, survey in islice(result.surveys.items(), _MAX_SURVEY_COUNT)
        }
        return cls(report, is_partial, result.noise, surveys, [level.parameters for level in result.levels])

    def format_report_html(self) -> str:
        """Put the conclusions first and in bold, since a long report extends below the window."""
        conclusions, paragraphs = [], []
        for channel_index, findings in groupby(self.report.findings, lambda finding: finding.channel_index):
            heading = "" if channel_index is None else f"Channel {channel_index}: "
            if heading:
                paragraphs.append((0, heading))
            for finding in findings:
                paragraphs += [(10 if heading else 0, escape(line)) for line in finding.text.splitlines()]
                if finding.conclusion:
                    conclusions.append((0, f"<b>{heading}{escape(finding.conclusion)}</b>"))
        if self.is_partial:
            paragraphs.append(
                (0, "Only the chosen area was restored. These figures are for the whole image.")
            )
        return "".join(
            f'<p style="margin: 0 0 4px {indent}px">{html}</p>' for indent, html in conclusions + paragraphs
        )


class DiagnosticsPanel(QTabWidget):  # type: ignore[misc]
    _diagnostics: Diagnostics

    def __init__(self) -> None:
        super().__init__()
        self.report_label = create_text_label(tooltip="What was measured and done. You can copy this text.")
        self.report_label.setTextFormat(Qt.TextFormat.RichText)
        self.report_label.setAlignment(Qt.AlignmentFlag.AlignTop)
        self.variance_plot = LinePlot(
            "Noise variance", "signal", "The noise of one frame. The curve should pass through the dots."
        )
        self.correlation_plot = CorrelationPlot(
            "The correlation between the noise of a pixel (the centre) and that of its neighbours. "
            "A single square means uncorrelated noise."
        )
        self.shift_plot = LinePlot(
            "Shift (pixels)", "frame", "The drift that was corrected.", _FRAME_PLOT_HEIGHT
        )
        self.brightness_plot = LinePlot(
            "% of the mean",
            "frame",
            "Each frame's brightness, which shows bleaching and flicker, and its weight. 0 means excluded.",
            _FRAME_PLOT_HEIGHT,
        )
        self.table = Table(tooltip="The prior's parameters at each pyramid level. Level 0 is full size.")
        self.table.read_only = True
        self.table.native.setItemDelegate(QStyledItemDelegate(self))  # magicgui's pads numbers with zeros
        self.table.native.horizontalHeader().setSectionResizeMode(QHeaderView.ResizeMode.Stretch)
        self._noise_channel_box = create_combo_box((), "The channel whose noise model is shown.")
        self._level_channel_box = create_combo_box((), "The channel whose parameters are shown.")
        self._volume_box = create_combo_box((), "The image whose repeats are shown.")
        self._pages = {
            "Report": create_column(self.report_label),
            "Noise": create_column(self._noise_channel_box, self.variance_plot, self.correlation_plot),
            "Frames": create_column(self._volume_box, self.shift_plot, self.brightness_plot),
            "Levels": create_column(self._level_channel_box, self.table),
        }
        for title, page in self._pages.items():
            page.margins = (6, 6, 6, 6)
            page.native.layout().addStretch()
            self.addTab(page.native, title)
        self._noise_channel_box.changed.connect(self._update_noise_page)
        self._volume_box.changed.connect(self._update_frames_page)
        self._level_channel_box.changed.connect(self._update_levels_page)
        self.currentChanged.connect(self._fit_height_to_page)
        self.setSizePolicy(QSizePolicy.Policy.Preferred, QSizePolicy.Policy.Maximum)

    def set_diagnostics(self, diagnostics: Diagnostics) -> None:
        self._diagnostics = diagnostics
        self.report_label.setText(diagnostics.format_report_html())
        channel_titles = [f"Channel {index}" for index in range(len(diagnostics.noise.channels))]
        for box, titles in (
            (self._noise_channel_box, channel_titles),
            (self._level_channel_box, channel_titles),
            (self._volume_box, list(diagnostics.surveys)),
        ):
            with box.changed.blocked():
                box.choices = [(title, index) for index, title in enumerate(titles)]
            box.native.setHidden(len(titles) < 2)
        self.setTabVisible(list(self._pages).index("Frames"), bool(diagnostics.surveys))
        self._update_noise_page()
        self._update_frames_page()
        self._update_levels_page()
        self._fit_height_to_page()

    def resizeEvent(self, event: Any) -> None:
        super().resizeEvent(event)
        self._fit_height_to_page()

    def _fit_height_to_page(self, _: int = 0) -> None:
        """By default Qt gives every page the height of the tallest."""
        page = self.currentWidget()
        height = page.heightForWidth(self.width() - 8) if page.hasHeightForWidth() else 0
        self.setFixedHeight((height or page.sizeHint().height()) + self.tabBar().sizeHint().height() + 8)

    def _update_noise_page(self) -> None:
        noise = self._diagnostics.noise.channels[self._noise_channel_box.value]
        signal, variance = noise.points.T
        domain = signal if len(signal) > 1 else noise.levels
        curve_signal = np.linspace(domain.min(), domain.max(), _CURVE_POINT_COUNT)
        measured = Series("measured", signal, variance, ORANGE, has_line=False)
        model = Series("model", curve_signal, noise.curve(curve_signal), BLUE, has_markers=False)
        self.variance_plot.set_series([measured, model], included_y=[0])
        lines = [
            f"{value:z.2f} along {label}"
            for label, value in zip(SPATIAL_AXES, noise.neighbour_correlations, strict=True)
            if value or label != "Z"
        ]
        central_plane = noise.correlation[len(noise.correlation) // 2]
        self.correlation_plot.set_values(central_plane, "\n".join(["Noise correlation", *lines]))

    def _update_frames_page(self) -> None:
        if not self._diagnostics.surveys:
            return
        survey = list(self._diagnostics.surveys.values())[self._volume_box.value]
        indices = survey.used_indices
        components = zip(SPATIAL_AXES, survey.shifts[indices].T, (GREEN, ORANGE, BLUE), strict=True)
        shifts = [
            Series(label, indices, y, color) for label, y, color in components if label != "Z" or y.any()
        ]
        self.shift_plot.set_series(shifts, included_y=[-1, 1])
        brightness = Series("brightness", indices, 100 * survey.gains[indices], ORANGE)
        weights = Series("weight", np.arange(len(survey.weights)), 100 * survey.weights * len(indices), BLUE)
        self.brightness_plot.set_series([brightness, weights], included_y=[90, 110])

    def _update_levels_page(self) -> None:
        channel_index = self._level_channel_box.value
        levels = [level[channel_index] for level in self._diagnostics.parameters if level[channel_index]]
        names = list(dict.fromkeys(name for level in levels for name in level))
        self.table.value = {
            "data": [[f"{level[name]:.3g}" if name in level else "" for level in levels] for name in names],
            "index": [_PARAMETER_LABELS.get(name, name.replace("_", " ")) for name in names],
            "columns": [f"Level {index}" for index in range(len(levels))],
        }
        table = self.table.native
        table.setFixedHeight(
            table.horizontalHeader().sizeHint().height() + table.verticalHeader().length() + 6
        )
