"""Draws the charts of docs/explanation/benchmarks.md from files that `python -m benchmarks --json` wrote."""

import argparse
import json
from pathlib import Path

import matplotlib as mpl
from matplotlib.axes import Axes
from matplotlib.figure import Figure

_OURS, _PEER, _BY_HAND = "#0b6e4f", "#5b7db1", "#b8bcc4"
# Each chart's panels: a suite, a row and a title.
_RATES = {
    "nothing": [("kafka", "nothing", "Kafka"), ("rabbitmq", "nothing", "RabbitMQ")],
    "contest": [
        ("contest", "kafka-10ms", "Kafka, clean"),
        ("contest", "kafka-faulty", "Kafka, faulty mix"),
        ("contest", "rabbitmq-10ms", "RabbitMQ, clean"),
        ("contest", "rabbitmq-faulty", "RabbitMQ, faulty mix"),
    ],
}
_UNLIKE = ("bare", "diy", "batches", "unordered")

Rows = dict[tuple[str, str], dict]


def _rates(rows: Rows, panels: list[tuple[str, str, str]]) -> Figure:
    sizes = [len(rows[suite, row]["medians"]) for suite, row, _ in panels]
    figure = Figure((8.5, 0.27 * sum(sizes) + 0.55 * len(sizes)), layout="constrained")
    for axes, (suite, row, title) in zip(figure.subplots(len(panels), height_ratios=sizes), panels, strict=True):
        found = sorted(rows[suite, row]["medians"].items(), key=lambda item: item[1]["rate"])
        labels = [f"{_rounded(one['rate']):,.0f} a second, {one['peak_mb']:,.0f} MB" for _, one in found]
        _bars(axes, title, {name: one["rate"] for name, one in found}, labels, [_colour(name) for name, _ in found])
        axes.set_xlim(0, 1.45 * found[-1][1]["rate"])
    return figure


def _shapes(rows: Rows) -> Figure:
    ratios = {
        row: min(bounded)
        for (suite, row), result in reversed(rows.items())
        if suite == "shapes" and (bounded := [one["value"] for one in result["verdicts"] if one["target"]["at_least"]])
    }
    figure = Figure((8.5, 0.23 * len(ratios) + 0.6), layout="constrained")
    axes = figure.subplots()
    axes.set_xscale("log")
    labels = [f"{ratio:.3g}" for ratio in ratios.values()]
    colours = [_OURS if ratio >= 2 else _BY_HAND for ratio in ratios.values()]
    _bars(axes, "Times the best Python peer's rate (log scale; the line is at 2)", ratios, labels, colours)
    axes.set_xlim(min(1, *ratios.values()) * 0.9, 1.6 * max(ratios.values()))
    axes.axvline(2, color="black", linewidth=0.8, linestyle=":")
    return figure


def _bars(axes: Axes, title: str, values: dict[str, float], labels: list[str], colours: list[str]) -> None:
    axes.bar_label(axes.barh(list(values), list(values.values()), color=colours), labels, padding=4)
    axes.set_title(title, loc="left", fontweight="bold")
    axes.set_ylim(-0.6, len(values) - 0.4)
    axes.xaxis.set_visible(False)
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)


def _rounded(rate: float) -> float:
    return float(f"{rate:.3g}")


def _colour(contender: str) -> str:
    if contender.startswith("redrive"):
        return _OURS
    return _BY_HAND if any(word in contender for word in _UNLIKE) else _PEER


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.charts", description=__doc__)
    parser.add_argument("files", nargs="+", type=Path, metavar="FILE")
    parser.add_argument("--into", type=Path, default=Path("docs/images"), metavar="FOLDER")
    options = parser.parse_args()
    rows = {(row["suite"], row["row"]): row for file in options.files for row in json.loads(file.read_bytes())["rows"]}
    if missing := [
        f"{suite} {row}" for panels in _RATES.values() for suite, row, _ in panels if (suite, row) not in rows
    ]:
        parser.error(f"the files have no figures for {', '.join(missing)}; run those rows with --json")
    mpl.rcParams["font.size"] = 9
    charts = {name: _rates(rows, panels) for name, panels in _RATES.items()} | {"shapes": _shapes(rows)}
    for name, figure in charts.items():
        figure.savefig(options.into / f"{name}.png", dpi=110, metadata={"Software": None})


if __name__ == "__main__":
    main()
