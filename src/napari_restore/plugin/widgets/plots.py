"""Small plots in the colors of the current theme."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from qtpy.QtCore import QPointF, QRectF, Qt
from qtpy.QtGui import QColor, QPainter, QPen
from qtpy.QtWidgets import QLabel, QSizePolicy

# Distinguishable with color vision deficiencies, on dark and light backgrounds.
BLUE, ORANGE, GREEN = "#3d9be9", "#e08a00", "#009e73"
_Align = Qt.AlignmentFlag
_PADDING = 4  # pixels


@dataclass(frozen=True)
class Series:
    label: str
    x: NDArray[Any]
    y: NDArray[Any]
    color: str
    has_line: bool = True
    has_markers: bool = True


class _Canvas(QLabel):  # type: ignore[misc]
    """Derives from QLabel, to which napari's style sheet gives the theme's text color."""

    def __init__(self, height: int, tooltip: str) -> None:
        super().__init__()
        self.setFixedHeight(height)
        self.setToolTip(tooltip)
        self.setSizePolicy(QSizePolicy.Policy.Expanding, QSizePolicy.Policy.Fixed)

    def paintEvent(self, _: Any) -> None:
        with QPainter(self) as painter:
            self.draw_plot(painter, self.palette().color(self.foregroundRole()))

    def draw_plot(self, painter: QPainter, text_color: QColor) -> None:
        raise NotImplementedError


class LinePlot(_Canvas):
    def __init__(self, title: str, x_label: str, tooltip: str, height: int = 140) -> None:
        super().__init__(height, tooltip)
        self._title, self._x_label = title, x_label
        self.series: Sequence[Series] = ()
        self._included_y: Sequence[float] = ()

    def set_series(self, series: Sequence[Series], included_y: Sequence[float]) -> None:
        """The y axis also covers `included_y`, so that negligible variation is not magnified."""
        self.series, self._included_y = [item for item in series if len(item.x)], included_y
        self.update()

    def draw_plot(self, painter: QPainter, text_color: QColor) -> None:
        if not self.series:
            return
        x_values = np.concatenate([series.x for series in self.series])
        x_min, x_max = _compute_limits(x_values)
        y_min, y_max = _compute_limits(
            np.concatenate([*(series.y for series in self.series), self._included_y])
        )
        x_ticks = _compute_ticks(x_min, x_max, min_step=int(x_values.dtype.kind == "i"))
        y_ticks = _compute_ticks(y_min, y_max, min_step=0)
        metrics = self.fontMetrics()
        text_height = metrics.height()
        left = max(map(metrics.horizontalAdvance, y_ticks.values())) + 2 * _PADDING
        frame = QRectF(self.rect()).adjusted(
            left, text_height + _PADDING, -2 * _PADDING, -2 * text_height - _PADDING
        )

        def to_point(x: float, y: float) -> QPointF:
            x_fraction, y_fraction = (x - x_min) / (x_max - x_min), (y - y_min) / (y_max - y_min)
            return QPointF(
                frame.left() + x_fraction * frame.width(), frame.bottom() - y_fraction * frame.height()
            )

        grid_color = QColor(text_color)
        grid_color.setAlpha(45)
        for tick, text in y_ticks.items():
            y = to_point(x_min, tick).y()
            painter.setPen(grid_color)
            painter.drawLine(QPointF(frame.left(), y), QPointF(frame.right(), y))
            painter.setPen(text_color)
            painter.drawText(
                QRectF(0, y - text_height / 2, left - _PADDING, text_height), _Align.AlignRight, text
            )
        for tick, text in x_ticks.items():
            tick_rect = QRectF(to_point(tick, y_min).x() - 50, frame.bottom() + _PADDING, 100, text_height)
            painter.drawText(tick_rect, _Align.AlignHCenter, text)
        footer = QRectF(frame.left(), self.height() - text_height, frame.width(), text_height)
        painter.drawText(footer, _Align.AlignHCenter, self._x_label)
        header = QRectF(0, 0, frame.right(), text_height)
        painter.drawText(header, _Align.AlignLeft, self._title)
        painter.setPen(grid_color)
        painter.drawRect(frame)

        painter.setRenderHint(QPainter.RenderHint.Antialiasing)
        for index, series in reversed(list(enumerate(self.series))):
            # Lower lines are wider, so that they stay visible where lines coincide.
            painter.setPen(QPen(QColor(series.color), 1.2 + 1.4 * index * series.has_markers))
            painter.setBrush(QColor(series.color))
            painter.drawText(header, _Align.AlignRight, series.label)
            header.setRight(header.right() - metrics.horizontalAdvance(series.label) - 2 * _PADDING)
            points = list(map(to_point, series.x.tolist(), series.y.tolist(), strict=True))
            if series.has_line:
                painter.drawPolyline(points)
            if series.has_markers and len(points) * _PADDING < frame.width():
                for point in points:
                    painter.drawEllipse(point, 1.5, 1.5)


class CorrelationPlot(_Canvas):
    """A heat map of the in-plane noise autocorrelation, beside a caption."""

    _SIDE, _MIN_LAG_COUNT = 84, 7

    def __init__(self, tooltip: str) -> None:
        super().__init__(self._SIDE + 1, tooltip)
        self._values: NDArray[Any] = np.ones((1, 1))
        self._caption = ""

    def set_values(self, values: NDArray[Any], caption: str) -> None:
        """Show `values`, which has odd (Y, X) lengths and lag 0 at its center."""
        lag_count = max(*values.shape, self._MIN_LAG_COUNT)
        self._values = np.pad(values, [((lag_count - length) // 2,) * 2 for length in values.shape])
        self._caption = caption
        self.update()

    def draw_plot(self, painter: QPainter, text_color: QColor) -> None:
        cell_size = self._SIDE / len(self._values)
        for (row, column), value in np.ndenumerate(self._values):
            color = QColor(BLUE if value > 0 else ORANGE)
            color.setAlphaF(min(1.0, abs(float(value))))
            painter.fillRect(QRectF(column * cell_size, row * cell_size, cell_size, cell_size), color)
        painter.setPen(text_color)
        left = self._SIDE + 3 * _PADDING
        painter.drawText(QRectF(left, 0, self.width() - left, self._SIDE), _Align.AlignVCenter, self._caption)
        text_color.setAlpha(70)
        painter.setPen(text_color)
        painter.drawRect(QRectF(0, 0, self._SIDE, self._SIDE))


def _compute_ticks(minimum: float, maximum: float, min_step: float) -> dict[float, str]:
    """Return the labels of two to five round values in the interval."""
    min_step = max((maximum - minimum) / 5, min_step)
    power = 10 ** np.floor(np.log10(min_step))
    step = next(multiple * power for multiple in (1, 2, 5, 10) if multiple * power >= min_step)
    ticks = step * np.arange(int(np.ceil(minimum / step)), int(np.floor(maximum / step)) + 1)
    return {tick: f"{tick:g}".replace("e+0", "e").replace("e-0", "e-") for tick in ticks.tolist()}


def _compute_limits(values: NDArray[Any]) -> tuple[float, float]:
    minimum, maximum = float(values.min()), float(values.max())
    margin = 0.04 * (maximum - minimum) or 0.5 * abs(maximum) or 1
    return minimum - margin, maximum + margin
