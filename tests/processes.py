"""Running a script in a process of its own."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

ROOT = Path(__file__).parents[1]


def run_python(*pieces, cwd=ROOT, **environment):
    done = subprocess.run(
        [sys.executable, "-c", "\n".join(map(textwrap.dedent, pieces))],
        cwd=cwd,
        env=os.environ | environment,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout
