"""A report as one HTML file that needs no other, and no network."""

import html
import io
import json
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.figure import Figure

from robo_rl.judge.report import Report, Table
from robo_rl.judge.worst_trial import WorstTrial

GOOD, BAD, NEUTRAL = "#1a7f45", "#c62828", "#3566a8"
STYLE = f"""body{{font:15px system-ui,sans-serif;margin:2em auto;max-width:64em;padding:0 1em;color:#1c2230}}
table{{border-collapse:collapse;width:100%}}
td,th{{padding:.3em 1em .3em 0;text-align:left;border-bottom:1px solid #e4e7ec}}
td:not(:last-child,:first-child){{white-space:nowrap}}table+svg{{margin-top:1em}}
h1{{font-size:1.5em}}h2{{font-size:1.15em;margin-top:1.8em}}svg,canvas{{width:100%;height:auto}}
canvas{{background:#f4f7fb;touch-action:none;cursor:grab}}input{{width:70%;vertical-align:middle}}
.pass,.ok{{color:{GOOD}}}.FAIL,.HIGH{{color:{BAD};font-weight:bold}}"""
PLAYER = (
    '<canvas width="1000" height="460" aria-label="replay of the worst trial"></canvas>'
    '<p><button>Pause</button> <input type="range" value="0" aria-label="time"> <output></output></p>'
)


def page(report: Report) -> str:
    success, *tables = map(_table, report.tables())
    parts = [
        f'<!doctype html><html lang="en"><meta charset="utf-8">{_tagged("title", report.heading)}',
        f"<style>{STYLE}</style>",
        f'<h1 class="{"pass" if report.passed else "FAIL"}">{html.escape(report.verdict)}</h1>',
        _tagged("p", report.heading, "This is evidence from simulation only.", *map("Note: {}".format, report.notes)),
        success,
        _rates(report) if report.rates else "",
        *tables,
        _margins(report) if report.margins else "",
    ]
    if worst := report.worst_trial:
        script = Path(__file__).with_suffix(".js").read_text()
        parts += [
            _tagged("h2", "The worst trial") + _tagged("p", f"{worst.title}. Drag to look around, scroll to zoom."),
            f"{PLAYER}<script>const motion = {json.dumps(worst.motion, separators=(',', ':'))};\n{script}</script>",
            _curves(worst) + _tagged("p", "The band holds 90% of that scenario's trials."),
        ]
    return "\n".join(parts)


def _tagged(tag: str, *texts: str) -> str:
    return "".join(f"<{tag}>{html.escape(text)}</{tag}>" for text in texts)


def _table(table: Table) -> str:
    def cell(text: str) -> str:
        return f'<td class="{text}">{text}</td>' if text in ("pass", "FAIL", "ok", "HIGH") else _tagged("td", text)

    rows = [_tagged("th", *table.columns), *("".join(map(cell, row)) for row in table.rows)]
    return f"{_tagged('h2', table.title)}<table><tr>{'<tr>'.join(rows)}</table>"


def _panels(count: int, height: float) -> tuple[Figure, list[Any]]:
    columns = min(count, 3)
    rows = -(-count // columns)
    figure = Figure(figsize=(11, height * rows), layout="constrained")
    panels = [figure.add_subplot(rows, columns, index + 1) for index in range(count)]
    for axes in panels:
        axes.grid(alpha=0.25)
        axes.spines[["top", "right"]].set_visible(False)
    return figure, panels


def _svg(figure: Figure) -> str:
    text = io.StringIO()
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "robo-rl"}):
        figure.savefig(text, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")))
    return text.getvalue()[text.getvalue().index("<svg") :]


def _rates(report: Report) -> str:
    figure, (axes,) = _panels(1, 0.7 + 0.3 * len(report.rates))
    for row, rate in enumerate(report.rates.values()):
        colour = GOOD if rate.low >= report.threshold else BAD
        axes.plot([rate.low, rate.high], [row, row], color=colour, linewidth=3)
        axes.plot(rate.value, row, "o", color=colour, clip_on=False)
    axes.axvline(report.threshold, color="black", linestyle="--", linewidth=1)
    axes.set_yticks(range(len(report.rates)), [*report.rates])
    axes.set(ylim=(len(report.rates) - 0.5, -0.5), xlabel="success rate; each interval must lie right of the line")
    axes.set_xlim(max(min(report.threshold, *(rate.low for rate in report.rates.values())) - 0.1, 0), 1)
    return _svg(figure)


def _margins(report: Report) -> str:
    figure, panels = _panels(len(report.margins), 2.3)
    for axes, (name, margin) in zip(panels, report.margins.items(), strict=True):
        levels, (low, value, high) = (
            [level for level, _ in margin.curve],
            np.array([(rate.low, rate.value, rate.high) for _, rate in margin.curve]).T,
        )
        if margin.trained is not None:
            axes.axvspan(levels[0], margin.trained, color=GOOD, alpha=0.12, linewidth=0)
        axes.fill_between(levels, low, high, color=NEUTRAL, alpha=0.15, linewidth=0)
        axes.plot(levels, value, "o-", color=NEUTRAL, markersize=4)
        axes.axhline(report.threshold, color="black", linestyle="--", linewidth=1)
        axes.set(xlabel=f"{name}, {margin.unit}", ylim=(-0.03, 1.05))
        axes.xaxis.set_inverted(levels[-1] < levels[0])
    return _svg(figure) + _tagged("p", "Success rate with its 95% interval. Green is the range that it trained on.")


def _curves(worst: WorstTrial) -> str:
    figure, panels = _panels(len(worst.curves), 2.0)
    for axes, (label, (own, low, high)) in zip(panels, worst.curves.items(), strict=True):
        time = np.arange(len(own)) * worst.dt
        axes.fill_between(time, low, high, color=NEUTRAL, alpha=0.2, linewidth=0)
        axes.plot(time, own, color=BAD, linewidth=1)
        axes.set_title(label, fontsize=10)
    figure.supxlabel("seconds", fontsize=10)
    return _svg(figure)
