"""Draws charts as SVG, with pygal. The style sheet styles them, and no tenant's text is in them."""

import math
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple
from xml.etree import ElementTree

import pygal
from markupsafe import Markup
from pygal.style import Style

from controller.api.progress import LossCurve
from controller.views.days import Day
from controller.views.progress import Training
from controller.views.usage import figure

# So many curves get a colour and a pattern of dashes of their own.
DISTINCT_CURVES = 8
_WIDTH, _TICKS = 900, 5
_MOST_LABELLED_RESTARTS, _MOST_LABELLED_DAYS = 4, 8
# One run that diverges would flatten all others on a linear scale.
_LOGARITHMIC_RATIO = 50
# A log can claim any loss. Within these bounds the arithmetic of a scale cannot overflow.
_LEAST_LOSS, _MOST_LOSS = 1e-30, 1e30

_Point = tuple[int, float]


class _Series(NamedTuple):
    css_class: str
    values: Sequence[object]
    dot_size: float = 0
    has_line: bool = True


class _LossScale:
    """Maps a loss to its height in the chart."""

    def __init__(self, curves: Iterable[LossCurve]) -> None:
        losses = [_bounded(loss) for curve in curves for _, loss in curve]
        low, high = min(losses), max(losses)
        self._is_logarithmic = low > 0 and high > _LOGARITHMIC_RATIO * low
        low, high = self.height_of(low), self.height_of(high)
        # A flat curve gets some room above and below.
        room = max((high - low) / 20, abs(high) / 1000) or 1
        self.range = low - room, high + room

    def height_of(self, loss: float) -> float:
        return math.log10(_bounded(loss)) if self._is_logarithmic else _bounded(loss)

    def points(self, curve: LossCurve) -> list[_Point]:
        return [(step, self.height_of(loss)) for step, loss in curve]

    @property
    def title(self) -> str:
        return "loss (logarithmic)" if self._is_logarithmic else "loss"

    @property
    def labels(self) -> list[dict[str, object]]:
        heights = ticks(*self.range, whole=self._is_logarithmic)
        return [{"value": h, "label": f"{10**h if self._is_logarithmic else h:g}"} for h in heights]


def _bounded(loss: float) -> float:
    return 0 if abs(loss) < _LEAST_LOSS else min(max(loss, -_MOST_LOSS), _MOST_LOSS)


def ticks(low: float, high: float, *, whole: bool = False) -> list[float]:
    """Round values between two different ones. pygal's own go in steps such as 16 and 320."""
    rough = (high - low) / _TICKS
    power = 10.0 ** math.floor(math.log10(rough))
    step = max(next(power * m for m in (1, 2, 5, 10) if power * m >= rough * 0.75), whole)
    return [n * step for n in range(math.ceil(low / step), math.floor(high / step) + 1)]


def restart_steps(training: Training) -> list[int]:
    """The step from which each later start went on, or else that at which the job had stopped."""
    pairs = zip(training.starts, training.starts[1:], strict=False)
    return [old.last_step if new.first_step is None else new.first_step for old, new in pairs]


def checkpoint_steps(training: Training) -> list[int]:
    """Only the newest checkpoint is known, and those from which the job resumed."""
    known = (training.checkpoint, *(start.resumed_from for start in training.starts))
    return sorted({checkpoint.step for checkpoint in known if checkpoint})


@lru_cache(maxsize=16)
def loss_chart(training: Training) -> Markup:
    """One job's loss, with its restarts and checkpoints. It must have a loss."""
    scale, curve = _LossScale([training.losses]), training.losses
    bottom, top = scale.range
    dots = [
        {"value": (step, scale.height_of(loss)), "tooltip": f"step {step:,}: loss {loss:.4g}"}
        for step, loss in curve
    ]
    series = [_Series("curve curve-0" + " sparse" * (len(curve) < 3), dots, dot_size=4)]
    restarts, checkpoints = restart_steps(training), checkpoint_steps(training)
    for step in restarts:
        label = "restart" * (len(restarts) <= _MOST_LABELLED_RESTARTS)
        head = {"value": (step, top), "label": label, "tooltip": f"restart at step {step:,}"}
        series.append(_Series("restart", [(step, bottom), head], dot_size=3))
    for step in checkpoints:
        _, height = min(scale.points(curve), key=lambda point: abs(point[0] - step))
        mark = {"value": (step, height), "tooltip": f"checkpoint at step {step:,}"}
        series.append(_Series("checkpoint", [mark], dot_size=6, has_line=False))
    steps = [*(step for step, _ in curve), *restarts, *checkpoints]
    return _over_steps(series, scale, steps, height=280)


@lru_cache(maxsize=4)
def comparison_chart(curves: tuple[LossCurve, ...]) -> Markup:
    """Several jobs' losses, of which the first few stand out. At least one must have a loss."""
    scale = _LossScale(curves)
    series = [
        _Series(f"curve curve-{number} sparse", scale.points(curve), 3 * (len(curve) == 1))
        for number, curve in enumerate(curves)
        if curve
    ]
    steps = [step for curve in curves for step, _ in curve]
    # What is drawn last lies on top.
    return _over_steps(series[::-1], scale, steps, height=300)


def _over_steps(
    series: Sequence[_Series], scale: _LossScale, steps: Sequence[int], height: int
) -> Markup:
    first, last = min(steps), max(*steps, min(steps) + 1)
    chart = pygal.XY(
        **_common(height),
        range=scale.range,
        xrange=(first, last),
        x_labels=[{"value": s, "label": f"{s:,.0f}"} for s in ticks(first, last, whole=True)],
        y_labels=scale.labels,
        x_title="step",
        y_title=scale.title,
        print_labels=True,
    )
    return _svg(chart, series)


def days_chart(days: Sequence[Day]) -> Markup:
    """At least one of the days must have GPU time."""

    def bars(what: str, hours: Iterable[float]) -> _Series:
        values = [
            {"value": amount, "tooltip": f"{day.date:%a %b %d}: {figure(amount)} GPU-hours {what}"}
            for day, amount in zip(days, hours, strict=True)
        ]
        return _Series(what, values)

    every = math.ceil(len(days) / _MOST_LABELLED_DAYS)
    names = [f"{day.date:%b %d}" * (n % every == 0) for n, day in enumerate(reversed(days))]
    most = max(day.useful + day.lost for day in days)
    chart = pygal.StackedBar(
        **_common(260),
        x_labels=names[::-1],
        truncate_label=-1,
        y_labels=[{"value": hours, "label": f"{hours:,g}"} for hours in ticks(0, most)],
        y_title="GPU-hours",
    )
    useful, lost = [day.useful for day in days], [day.lost for day in days]
    return _svg(chart, [bars("useful", useful), bars("lost", lost)])


def _common(height: int) -> dict[str, Any]:
    # pygal makes room for text of these sizes. A narrow window needs them, as it shrinks the chart.
    sizes = ("label_font_size", "major_label_font_size", "title_font_size")
    style = Style(**dict.fromkeys(sizes, 18))
    size = {"width": _WIDTH, "height": height, "margin": 8, "margin_right": 40, "margin_top": 12}
    return {**size, "style": style, "show_legend": False, "css": [], "js": []}


def _svg(chart: Any, series: Sequence[_Series]) -> Markup:
    for each in series:
        dots = {"show_dots": bool(each.dot_size), "dots_size": each.dot_size}
        chart.add("", each.values, stroke=each.has_line, **dots)
    # With lxml installed, pygal's own tree would be of another type.
    root = ElementTree.fromstring(chart.render())
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2]
    for element in list(root.iter()):
        # The content security policy would refuse pygal's inline style and script.
        unwanted = ("defs", "desc", "title") if element is root else ("desc",)
        element.attrib.pop("style", None)
        element[:] = [child for child in element if child.tag not in unwanted]
        if element.get("class", "").startswith("series serie-"):
            number = int(element.attrib["class"].split()[1].removeprefix("serie-"))
            element.set("class", series[number].css_class)
    root.attrib = {"viewBox": root.attrib["viewBox"], "class": "chart", "aria-hidden": "true"}
    return Markup(ElementTree.tostring(root, encoding="unicode"))
