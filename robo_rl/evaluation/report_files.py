"""The files that `check` writes: a report, which replaces an earlier report and nothing else, and the verdict."""

import hashlib
import json
from collections.abc import Sequence
from pathlib import Path

from robo_rl.errors import InputError
from robo_rl.evaluation.report import Report
from robo_rl.files import OutputKind, PathLike, claim_output, write_atomically
from robo_rl.policy.verdicts import SUFFIX, Verdict, is_shipped, record
from robo_rl.trials.confidence import THRESHOLD
from robo_rl.trials.trials import Trials

DOCTYPE = "<!doctype html>"
REPORT_KEYS = {"passed", "engine", "trials", "metrics"}


def _is_json_report(start: bytes) -> bool:
    try:
        content = json.loads(start)
    except (ValueError, RecursionError):
        return False
    return isinstance(content, dict) and content.keys() >= REPORT_KEYS


def _is_unmarked_page(start: bytes) -> bool:
    return start.startswith(DOCTYPE.encode()) and b"<p>This is evidence from simulation only.</p>" in start


KINDS = {".json": OutputKind("JSON report", _is_json_report), ".html": OutputKind("report page", _is_unmarked_page)}


def claim_report(path: PathLike) -> Path:
    if (kind := KINDS.get(Path(path).suffix.lower())) is None:
        raise InputError(f"cannot tell what kind of report {path} should be. End its name in .json or .html")
    if Path(path).name.lower().endswith(SUFFIX):
        raise InputError(f"names that end in {SUFFIX} are for verdicts. Give the report another name")
    return claim_output(path, kind)


def write_report(path: Path, report: Report) -> None:
    if claim_report(path).suffix.lower() == ".json":  # again, as the trials took their time
        write_atomically(path, report.as_json())
    else:
        from robo_rl.evaluation.page import page  # late: plotting is slow to import

        write_atomically(path, page(report).replace(">", f"><!-- {KINDS['.html'].mark} -->", 1))


def unusual_arguments(trials: Trials, threshold: float, waive: Sequence[str]) -> list[str]:
    """Those that make a check another than the usual one, whose verdict `deploy` asks for."""
    eased = {
        "engine": trials.engine != "mujoco",
        "trials": trials.count < max(trials.usual_count, trials.fewest),
        "threshold": threshold < THRESHOLD,
        "waive": bool(waive),
    }
    return [*trials.options.given, *(name for name, is_so in eased.items() if is_so)]


def keep_verdict(
    trials: Trials, report: Report, robot: PathLike | None, requirements: PathLike | None, unusual: Sequence[str]
) -> list[str]:
    """Gives a note if it was not kept."""
    policy = trials.policy
    if not policy.path or (is_shipped(policy.path) and (report.passed or robot is None)):
        return []
    if unusual:
        flags = ", ".join(f"--{name.replace('_', '-')}" for name in unusual)
        return [f"this verdict is not kept for `deploy`, which asks for the usual trials and limits: see {flags}"]
    try:
        files = [Path(file).read_bytes() for file in (robot, requirements) if file and Path(file).is_file()]
        asked = [files, report.trials, report.threshold, trials.inner and trials.inner.digest]
        digest = hashlib.sha256(repr(asked).encode()).hexdigest()[:16]
        name = None if robot is None else Path(robot).name
        record(policy, Verdict(report.failed, report.seed, name, report.date, digest))
    except OSError as error:
        return [f"the verdict could not be kept beside the policy ({error.strerror}). For `deploy`, check a copy"]
    return []
