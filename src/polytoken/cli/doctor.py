"""`polytoken doctor`."""

import typer

from polytoken.cli.options import Device


def doctor(device: Device = None) -> None:
    """Say which device and kernels are in use, and why."""
    from polytoken.profiling.diagnosis import diagnose

    facts = diagnose(device)
    for name, fact in facts.items():
        print(f"{name:<14}{fact}")
    raise typer.Exit(int(facts["kernel check"].startswith("failed")))
