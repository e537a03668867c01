"""Times trainings of `track`, `rise` and running, and checks each policy in MuJoCo.

python benchmarks/motions.py OUT 'rise --robot go2' 'track --motion dance.csv --lead-seconds 0' ...
    [--seeds 40 41 42] [--judge ROBOT] [--trials N] [--reference 'COMMAND ... {seed}']

Each case is the arguments of `robo-rl train`. OUT gets the runs, and motions.md with a row for each.
"""

import argparse
import shlex
import sys
from pathlib import Path

from walkers import timed

import robo_rl

SHOWN = ("body_error", "drift", "heading_error", "rise_time", "speed_error")
HEADER = (
    "| case | seed | iterations | seconds | over the reference | successes | figures | misses |\n" + "|---" * 8 + "|"
)


def tried(case: str, seed: int, run: Path, options: argparse.Namespace, reference: float | None) -> list[str]:
    flags = [*shlex.split(case), "--seed", str(seed), "--out", str(run)]
    seconds, done = timed([sys.executable, "-m", "robo_rl", "train", *flags])
    if not (run / "policy.onnx").exists():
        return [*[""] * 5, done.stderr.strip().splitlines()[-1]]
    report = robo_rl.check(run, options.judge, trials=options.trials, seed=seed)

    def figures(names: list[str]) -> str:
        return ", ".join(f"`{name}` {report.metrics[name].value:.3g}" for name in names)

    return [
        str(len((run / "metrics.csv").read_text().splitlines()) - 1),
        f"{seconds:.0f}",
        f"{seconds / reference:.2f}" if reference else "",
        ", ".join(f"{name} {rate.value:.0%}" for name, rate in report.rates.items()),
        figures([name for name in SHOWN if name in report.metrics]),
        figures([*report.failed]),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, help="a new folder")
    parser.add_argument("cases", nargs="+")
    parser.add_argument("--seeds", type=int, nargs="+", default=[40, 41, 42])
    parser.add_argument("--judge", help="the robot to check on, such as its maker's model")
    parser.add_argument("--trials", type=int)
    parser.add_argument("--reference", help="a command to compare the time with; {seed} is filled in")
    options = parser.parse_args()
    options.out.mkdir(parents=True)
    rows = [HEADER]
    for seed in options.seeds:
        reference = None
        if options.reference:
            reference, done = timed(shlex.split(options.reference.format(seed=seed)))
            done.check_returncode()
        for index, case in enumerate(options.cases):
            cells = tried(case, seed, options.out / f"{index}-{seed}", options, reference)
            rows.append(f"| {' | '.join([case, str(seed), *cells])} |")
            print(rows[-1], flush=True)
    (options.out / "motions.md").write_text("\n".join(rows) + "\n")


if __name__ == "__main__":
    main()
