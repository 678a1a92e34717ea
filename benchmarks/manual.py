"""Measures every figure in the docs, and writes the tables there: python -m benchmarks.manual DATA [TABLE ...]"""

import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
TABLES = {
    "large": ["benchmarks", "--suite", "large", "--brief"],
    "first-batch": ["benchmarks.first_batch"],
    "pretraining": ["benchmarks.pretraining"],
    "encode": ["benchmarks.encode", "3"],
    "small": ["benchmarks", "--suite", "small", "--brief"],
    "ways-in": ["benchmarks.ways_in"],
    "mapping": ["benchmarks.entry_points", "mapping"],
    "tasks": ["benchmarks.tasks"],
    "batching": ["benchmarks.batching", "padding", "packing"],
    "start-up": ["benchmarks.limits", "start_up"],
    "memory": ["benchmarks.memory"],
}


def write(page, name, content):
    """Replaces what lies between the page's two comments of this name."""
    path, markers = ROOT / page, rf"(<!-- {name} -->\n).*?(<!-- /{name} -->)"
    text, count = re.subn(markers, lambda found: f"{found[1]}\n{content}\n\n{found[2]}", path.read_text(), flags=re.S)
    assert count == 1, f"{page} has no place for the table {name!r}."
    path.write_text(text)


def main(data, names):
    for name in names or TABLES:
        module, *options = TABLES[name]
        content = subprocess.check_output([sys.executable, "-m", module, data, *options], cwd=ROOT, text=True).strip()
        print(content, end="\n\n", flush=True)
        write("docs/performance.md", name, content)
        if name == "large":
            write("README.md", name, "\n".join(line for line in content.splitlines() if ", prose" not in line))


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), sys.argv[2:])
