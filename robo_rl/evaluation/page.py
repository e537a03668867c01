"""A report as one HTML file that needs no other, and no network."""

import json
import math
from collections.abc import Iterable, Mapping
from datetime import datetime
from html import escape
from pathlib import Path
from typing import Any

from robo_rl.evaluation import plots
from robo_rl.evaluation.margins import BROKEN
from robo_rl.evaluation.report import Report, Table
from robo_rl.evaluation.worst_trial import WorstTrial
from robo_rl.trials import drawing

HERE = Path(__file__)
PROSE = ("meaning", "a success")  # columns whose text may wrap
FACTORS = {
    "delay": "The time from the policy's output to the motors.",
    "mass": "A scale on the mass of every link.",
    "friction": "The coefficient of friction.",
    "motor_strength": "A scale on the strength of every motor or rotor.",
    "noise": "The sensors' noise, as a multiple of what the task usually trains with.",
    "push": "A sudden change of velocity, in a random direction.",
    "wind": "A steady wind, from a random direction.",
}
MARGIN_COLUMNS = {
    "nominal": "The factor's level on the robot as it is modelled.",
    "trained to": "The hardest level in the policy's training, if its file says.",
    "takes alone": "The margin: the hardest level up to which enough trials succeed, with all else nominal.",
    "fails at": "The next level that was tried, at which too few succeed. A dash means that it took them all.",
    "worst combination": "The mildest mix of all factors, each within its margin, at which half of the trials fail; "
    "or, if none does, the mix that failed most.",
}
NO_MARGINS = (
    "None were measured. For a policy that succeeds on the robot as it is modelled, 'check --full' finds how much "
    "more delay, mass, noise and the like it takes."
)
PLAYER = (
    '<canvas role="img" aria-label="replay of the worst trial"></canvas><p class="player"><button>Pause</button>'
    '<input type="range" value="0" aria-label="time"><output aria-live="off"></output></p>'
)


def page(report: Report) -> str:
    success, *limits = report.tables()
    margins = limits.pop() if report.worst_combination else None
    title = f"{'PASS' if report.passed else 'FAIL'}: {report.policy}, {report.task} on {report.robot}"
    parts = [
        f'<!doctype html><html lang="en"><meta charset="utf-8">{_tagged("title", title)}',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f"<style>{HERE.with_suffix('.css').read_text('utf-8')}</style>",
        f'<h1 class="{"pass" if report.passed else "FAIL"}">{escape(report.verdict)}</h1>',
        _facts(report),
        _tagged("p", "This is evidence from simulation only.", *map("Note: {}".format, report.notes)),
        _scenarios(report, success),
        *(_tagged("h2", table.title) + _table(table) for table in limits),
        _worst(report, report.worst_trial) if report.worst_trial else "",
        _margins(report, margins) if margins else _tagged("h2", "Margins") + _tagged("p", NO_MARGINS),
    ]
    return "\n".join(parts)


def _tagged(tag: str, *texts: str) -> str:
    return "".join(f"<{tag}>{escape(text)}</{tag}>" for text in texts)


def _terms(terms: Mapping[str, str]) -> str:
    return (
        f'<dl class="terms">{"".join(_tagged("dt", name) + _tagged("dd", text) for name, text in terms.items())}</dl>'
    )


def _plots(drawn: Iterable[str]) -> str:
    return f'<div class="plots">{"".join(drawn)}</div>'


def _table(table: Table) -> str:
    def cell(column: str, text: str) -> str:
        kind = text if column == "result" else "prose" * (column in PROSE)
        return f'<td class="{escape(kind)}" data-column="{escape(column)}">{escape(text)}</td>'

    rows = "".join(f"<tr>{''.join(map(cell, table.columns, row))}" for row in table.rows)
    return f"<table><thead><tr>{_tagged('th', *table.columns)}</thead><tbody>{rows}</tbody></table>"


def _facts(report: Report) -> str:
    date = report.date and f"{datetime.fromisoformat(report.date):%Y-%m-%d %H:%M} UTC"
    facts = {"Policy": escape(report.policy), "SHA-256": _tagged("code", report.digest), "Checked": date}
    facts["Trials"] = escape(report.heading)
    return f"<dl>{''.join(f'<dt>{name}</dt><dd>{text}</dd>' for name, text in facts.items())}</dl>"


def _scenarios(report: Report, table: Table) -> str:
    opening = "A scenario is one kind of trial, which is run many times with chance differences."
    rule = (
        "The true success rate lies in the interval, with 95% confidence. To pass, each interval must lie wholly "
        f"over {report.threshold:g}, the dashed line, and every limit below must hold."
    )
    setups = _terms({name: setup for name, setup in report.setups.items() if name in report.rates})
    plot = _plots([plots.rates(report.rates, report.threshold)]) if report.rates else ""
    return _tagged("h2", "Scenarios") + _tagged("p", opening) + setups + _table(table) + plot + _tagged("p", rule)


def _margins(report: Report, table: Table) -> str:
    opening = (
        "A real robot differs from its model. A margin says how far it may: one factor at a time is made harder, "
        "until the trials fail. Margins are no part of the verdict."
    )
    key = (
        "Each point is the success rate at one level, and the blue band its 95% interval. Green is the range that the "
        "policy trained on. Over the dashed line, enough trials succeed."
    )
    factors = _terms({name: FACTORS[name] for name in report.margins if name in FACTORS})
    drawn = _plots(plots.margin(name, margin, max(report.threshold, BROKEN)) for name, margin in report.margins.items())
    parts = _tagged("p", opening), factors, _table(table), _terms(MARGIN_COLUMNS), drawn, _tagged("p", key)
    return _tagged("h2", table.title) + "".join(parts)


def _worst(report: Report, worst: WorstTrial) -> str:
    drawn = [plots.signal(label, rows, worst.dt) for label, rows in worst.curves.items()]
    key = "Red is this trial. The blue band holds 90% of its scenario's trials."
    if worst.blamed and worst.values is not None and worst.values.dtype != bool:
        drawn.insert(0, plots.among_trials(worst.blamed, report.metrics[worst.blamed], worst.values, worst.trial))
        key += " The first plot has a point for each trial, and the limit as a dashed line."
    numbers = json.dumps(worst.replay, separators=(",", ":"))
    scripts = [
        drawing.SCRIPT.read_text("utf-8"),
        f"const replay = {numbers};",
        HERE.with_suffix(".js").read_text("utf-8"),
    ]
    parts = [
        _tagged("h2", "The worst trial"),
        f'<p id="why">{escape(_why(report, worst))}</p>',
        PLAYER + _legend(worst.replay) + _tagged("p", "Drag to look around, and scroll or pinch to zoom."),
        f"<script>{''.join(scripts)}</script>",
        _plots(drawn) + _tagged("p", key),
    ]
    return "\n".join(parts)


def _why(report: Report, worst: WorstTrial) -> str:
    which = f"Trial {worst.trial + 1} of '{worst.scenario}'{'' if worst.succeeded else ', which failed'}."
    if worst.blamed and worst.values is not None:
        metric = report.metrics[worst.blamed]
        values = worst.values
        if values.dtype == bool:
            count = int((values == values[worst.trial]).sum())
            rank = f"the worst of the {count} trials" if count > 1 else "the one trial"
            return f"{which} It is {rank} in {len(values)} by which '{worst.blamed}' fails."
        own = f"{values[worst.trial]:.3g} {metric.unit}" if math.isfinite(values[worst.trial]) else "beyond measure"
        return (
            f"{which} Of all {len(values)}, it is the worst by '{worst.blamed}', which fails: here it is {own}, "
            f"against a limit of {metric.limit:.3g}."
        )
    if worst.scenario not in report.rates:
        reason = "No trial of the verdict failed, so this one is from the search for margins, below."
    else:
        reason = (
            "No trial failed, and this one came nearest." if worst.succeeded else "Of all that failed, it did worst."
        )
    return f"{which} {reason}" + f" No single trial accounts for {', '.join(report.failed)}." * (not report.passed)


def _legend(replay: Mapping[str, Any]) -> str:
    entries = dict(replay["legend"])
    entries |= {"straight down to the floor": ((0.3, 0.33, 0.4), "dashes")} if replay["flies"] else {}
    entries[f"the floor, in squares of {replay['scene']['floor']['tile']:g} m"] = ((0, 0, 0), "floor")
    items = (
        f'<li><span class="{mark}" style="color:rgb{tuple(round(255 * part) for part in colour[:3])}"></span>{name}'
        for name, (colour, mark) in entries.items()
    )
    return f'<ul class="legend" aria-label="legend">{"".join(items)}</ul>'
