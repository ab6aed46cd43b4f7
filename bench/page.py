"""Runs every benchmark that the performance page shows, and writes their figures into it.

The page names its benchmarks itself. What `python -m bench.NAME ARGUMENTS` prints goes between a line
`<!-- bench.NAME ARGUMENTS -->` and the next line `<!-- end -->`. The page is written only after the last one has
finished, so it never mixes two runs.
"""

import argparse
import re
import subprocess
import sys
from pathlib import Path

PAGE = Path("docs/reference/performance.md")
SECTION = re.compile(r"^<!-- (bench\.\w+.*?) -->$.*?^<!-- end -->$", re.DOTALL | re.MULTILINE)


def _filled(section: re.Match[str]) -> str:
    print(f"python -m {section[1]}", file=sys.stderr)
    run = subprocess.run([sys.executable, "-m", *section[1].split()], stdout=subprocess.PIPE, text=True, check=False)
    print(run.stdout, flush=True)
    if run.returncode:
        sys.exit(f"{section[1]} failed, so {PAGE} is unchanged")
    return f"<!-- {section[1]} -->\n\n{run.stdout.strip()}\n\n<!-- end -->"


if __name__ == "__main__":
    argparse.ArgumentParser(description=__doc__).parse_args()
    PAGE.write_text(SECTION.sub(_filled, PAGE.read_text()))
