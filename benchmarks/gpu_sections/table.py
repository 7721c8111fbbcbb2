"""The Markdown table, which is also where the results of earlier runs are kept."""

import textwrap

from gpu_sections.harness import FAILED
from polytoken.files import written_whole

NOT_MEASURED = "not measured"
INTRODUCTION = """\
# GPU benchmarks

`python benchmarks/gpu.py [SECTION ...]` writes this page. It needs torch, Triton and NumPy, and no installation. It
runs the checks first, saves after every row, and keeps the rows that it does not measure. `--missing` measures only
what is lacking; `--out FILE` or the folder `$OUT` redirects the page. A section starts no row after 8 minutes.
Without a GPU it runs at toy size in Triton's interpreter and saves no figure.

Times are in milliseconds, for the forward and the backward pass in bf16, on generated inputs. A row that says "not
measured" has never run on a GPU, so its target is an aim and not a result."""


def _heading(name, section):
    return f"## {section.title} (`{name}`)"


def _line(cells):
    return "| " + " | ".join(cells) + " |"


def is_measured(cells):
    return cells is not None and not cells[0].startswith((NOT_MEASURED, FAILED))


def read(path, sections):
    """Return the cells of each measured row, by section and row."""
    names = {_heading(name, section): name for name, section in sections.items()}
    results, name = {}, None
    for line in path.read_text(encoding="utf-8").splitlines() if path.exists() else ():
        if line.startswith("## "):
            name = names.get(line)
        elif name and line.startswith("|"):
            row, _, *cells = (cell.strip() for cell in line[1:-1].split("|"))
            if row in sections[name].rows and len(cells) == len(sections[name].columns) + 1 and cells[-1]:
                results[name, row] = cells
    return results


def write(path, sections, results):
    parts = [INTRODUCTION]
    for name, section in sections.items():
        header = ["workload", "target", *section.columns, "measured on"]
        blank = [NOT_MEASURED, *[""] * len(section.columns)]
        rows = [[row, target, *results.get((name, row), blank)] for row, (target, _) in section.rows.items()]
        parts += [_heading(name, section), textwrap.fill(section.text, 120, break_on_hyphens=False)]
        parts.append("\n".join(map(_line, [header, ["---"] * len(header), *rows])))
    with written_whole(path) as scratch:
        scratch.write_text("\n\n".join(parts) + "\n", encoding="utf-8")
