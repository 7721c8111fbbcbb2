"""Check the GPU kernels, time them beside their peers, and write the table docs/benchmarks-gpu.md.

It needs torch, Triton and NumPy, and no installation. The table is saved after every row, and keeps the rows that a
run does not measure. Without a GPU everything runs at toy size in Triton's interpreter, and no figure is saved.
"""

import argparse
import os
import sys
import time
from pathlib import Path

import torch

ROOT = Path(__file__).resolve().parents[1]
TABLE = ROOT / "docs" / "benchmarks-gpu.md"
SECTION_SECONDS = 480  # no row starts later than this into its section, so that a section ends within 10 minutes


def parse(sections):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=f"{', '.join(sections)}; by default all")
    out = Path(os.environ["OUT"], TABLE.name) if os.environ.get("OUT") else TABLE
    parser.add_argument("--out", type=Path, default=out, help="the table; by default in $OUT if that is set, or docs/")
    parser.add_argument("--missing", action="store_true", help="measure only the rows that the table lacks")
    parser.add_argument("--unchecked", action="store_true", help="time without the checks, and save no figure")
    parser.add_argument("--skip", type=int, default=0, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if unknown := [name for name in options.sections if name not in sections]:
        parser.error(f"no section {unknown[0]!r}; choose from {', '.join(sections)}")
    return options


def main():
    sys.path.insert(0, str(ROOT / "src"))
    if not torch.cuda.is_available():
        os.environ["TRITON_INTERPRET"] = "1"  # Triton reads it when a kernel is defined
    from gpu_sections import SECTIONS, harness, table

    options = parse(SECTIONS)
    results = table.read(options.out if options.out.exists() else TABLE, SECTIONS)
    table.write(options.out, SECTIONS, results)
    names = dict.fromkeys(["check", *(options.sections or SECTIONS)])
    rows = [(name, row) for name in names for row in SECTIONS[name].rows if name != "check" or not options.unchecked]
    print(harness.machine() + ": toy sizes, so nothing is timed" * harness.TOY, flush=True)

    starts, failed = {}, set()
    for number, (name, row) in list(enumerate(rows))[options.skip :]:
        if options.missing and table.is_measured(results.get((name, row))):
            continue
        if "check" in failed and name != "check":
            sys.exit("A check failed, so nothing was timed. --unchecked times the kernels anyway.")
        start = time.perf_counter()
        if start - starts.setdefault(name, start) > SECTION_SECONDS:
            print(f"{name}: {row}: out of time; run again with --missing", flush=True)
            continue
        cells = harness.measure_row(SECTIONS[name], row)
        shown = cells if not harness.TOY or name == "check" or harness.FAILED in " ".join(cells) else ["ran"]
        print(f"{name}: {row}: {' | '.join(shown)} ({time.perf_counter() - start:.0f} s)", flush=True)
        if cells[0].startswith(harness.FAILED):
            failed.add(name)
        if not (harness.TOY or options.unchecked):
            results[name, row] = [*cells, harness.machine()]
            table.write(options.out, SECTIONS, results)
        if name != "check" and not harness.device_works():
            # An illegal memory access spoils the device for the rest of the process.
            os.execv(sys.executable, [sys.executable, *sys.argv, f"--skip={number + 1}"])
    print(f"The table is in {options.out}")
    sys.exit(bool(failed))


if __name__ == "__main__":
    main()
