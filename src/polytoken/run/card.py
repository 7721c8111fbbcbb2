"""A run's model card: the README.md that the Hugging Face hub shows."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from polytoken.training.metrics import format_metrics

FILE_NAME = "README.md"
_MARK = "<!-- polytoken writes this card anew with each run. Delete this line to keep your edits. -->"


def is_ours(path: Path) -> bool:
    return path.is_file() and _MARK.encode() in path.read_bytes()


def model_card(run: Mapping[str, Any]) -> bytes:
    """Describe the fields of a `Run`. Of the user's data, it names only columns and classes."""
    model, report, inputs = run["models"][0], run["report"], run["reader"].inputs
    shape, weights = model.config.backbone, sum(weight.numel() for weight in model.parameters())
    facts = {
        "Reads": ", ".join(f"{spec.column} ({spec.domain})" for spec in inputs),
        "Task": "; ".join(f"{name}: {task}" for name, task in report["tasks"].items()) or "embedding",
        "Model": f"{shape.depth} layers of width {shape.width}, {weights:,} weights"
        + f", with a decoder of {shape.decoder_depth}" * bool(shape.decoder_depth)
        + f"; an ensemble of {len(run['models'])}" * (len(run["models"]) > 1),
    }
    if model.config.pretrained:
        facts["Origin"] = "It holds a public model's weights, whose licence applies"
    if "examples" in report:
        facts["Examples"] = ", ".join(f"{count:,} {split}" for split, count in report["examples"].items())
        facts["Training"] = f"{report['steps']:,} steps on {report['device']} in {report['precision']}"
    scores = [
        _row(split, name, format_metrics(metrics), format_metrics(report["baseline"][split].get(name, {})))
        for split, by_name in report.get("scores", {}).items()
        for name, metrics in by_name.items()
    ]
    use = "generate(prompt)" if run["context"] else "predict(x)" if run["targets"] or run["answer"] else "embed(x)"
    parts = [
        "---\nlibrary_name: polytoken\n---",
        _MARK,
        "# A polytoken run",
        "\n".join(["| | |", "| --- | --- |", *(_row(*fact) for fact in facts.items())]),
        f'```python\nimport polytoken as pt\n\nrun = pt.load("owner/name")  # or this folder\nrun.{use}\n```',
    ]
    if scores:
        parts.append("\n".join([_row("Split", "Target", "Score", "Baseline"), "| --- " * 4 + "|", *scores]))
        parts.append("The scores are on held-out rows of the training data, and may not hold for other data.")
    return ("\n\n".join(parts) + "\n").encode(errors="replace")


def _row(*cells: str) -> str:
    """Make a table's row in which users' names stay text."""
    return "| " + " | ".join(re.sub(r"[\\`*_<>\[\]|&$~]", r"\\\g<0>", " ".join(cell.split())) for cell in cells) + " |"
