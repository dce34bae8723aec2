"""Checks examples/faulty_add.py, and draws what the command prints as the README's picture."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from rich.console import Console
from rich.text import Text

DOCS = Path(__file__).parent
WORDS = ["check", "faulty_add.py", "--seed", "0"]
# rich's own template fetches a font.
TEMPLATE = """<svg viewBox="0 0 {width} {height}" xmlns="http://www.w3.org/2000/svg">
<style>
.{unique_id}-matrix {{ font-family: monospace; font-size: {char_height}px }}
{styles}
</style>
<defs>{lines}</defs>
{chrome}
<g transform="translate({terminal_x}, {terminal_y})" class="{unique_id}-matrix">{matrix}</g>
</svg>
"""


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        shutil.copy(DOCS.parent / "examples" / WORDS[1], folder)
        environment = os.environ | {"FORCE_COLOR": "1", "TERM": "xterm", "KERNEL_VERIFY_DIR": ".verify"}
        command = [sys.executable, "-m", "verify", *WORDS]
        ran = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    if ran.returncode != 1:
        raise SystemExit(f"the check found no fault:\n{ran.stdout}{ran.stderr}")
    console = Console(record=True, width=116)
    console.print(Text(f"$ kernel-verify {' '.join(WORDS)}", "bold"))
    console.print(Text.from_ansi(ran.stdout.rstrip()))
    console.save_svg(str(DOCS / "report.svg"), title="", code_format=TEMPLATE, unique_id="r")


if __name__ == "__main__":
    main()
