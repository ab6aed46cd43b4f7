"""Runs every benchmark that the performance page shows, and writes their figures into it.

The page names its benchmarks itself. What `python -m bench.NAME ARGUMENTS` prints goes between a line
`<!-- bench.NAME ARGUMENTS -->` and the next line `<!-- end -->`. The page is written only after the last one has
finished, so it never mixes two runs. A benchmark that fails is marked so on the page, and the others still run.
"""

import argparse
import re
import subprocess
import sys
from pathlib import Path

PAGE = Path("docs/reference/performance.md")
SECTION = re.compile(r"^<!-- (bench\.\w+.*?) -->$.*?^<!-- end -->$", re.DOTALL | re.MULTILINE)
FAILED = "**This benchmark failed, or missed its target, in this run.**"


def _filled(section: re.Match[str]) -> str:
    print(f"python -m {section[1]}", file=sys.stderr)
    run = subprocess.run([sys.executable, "-m", *section[1].split()], stdout=subprocess.PIPE, text=True, check=False)
    print(run.stdout, flush=True)
    parts = [f"<!-- {section[1]} -->", run.stdout.strip(), FAILED if run.returncode else "", "<!-- end -->"]
    return "\n\n".join(filter(None, parts))


if __name__ == "__main__":
    argparse.ArgumentParser(description=__doc__).parse_args()
    page = SECTION.sub(_filled, PAGE.read_text())
    PAGE.write_text(page)
    sys.exit(f"A benchmark failed, and {PAGE} says which." if FAILED in page else None)
