"""The manual's pages, and the code and commands in them."""

import re
import shlex
import textwrap

from support import ROOT

PAGES = ["README.md", "policies/README.md"]
PAGES += sorted(
    str(path.relative_to(ROOT)) for folder in ("docs", "hardware") for path in (ROOT / folder).rglob("*.md")
)


def blocks(page, language):
    return [*map(textwrap.dedent, re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL))]


def commands(page):
    """The words after `robo-rl`, of each."""
    lines = "".join(blocks(page, "sh")).replace("\\\n", " ").splitlines()
    split = (shlex.split(line, comments=True) for line in lines)
    return [words[1:] for words in split if words[:1] == ["robo-rl"]]


def install(page, folder, module):
    """Lays the page's Python and its entry point out in `folder`, as pip would."""
    (folder / f"{module}.py").write_text(blocks(page, "python")[0])
    group, entry = re.search(r'entry-points."(.*)"]\n(.*)', blocks(page, "toml")[0]).groups()
    (info := folder / f"{module}-1.dist-info").mkdir()
    (info / "METADATA").write_text(f"Name: {module}\nVersion: 1\n")
    (info / "entry_points.txt").write_text(f"[{group}]\n{entry.replace(chr(34), '')}\n")
