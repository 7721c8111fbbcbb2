"""From the values of an episode's state to the positions of a robot's joints, in radians and metres."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from polytoken.tokenizers.options import choice
from polytoken.tokenizers.robot.urdf import TURNING, Link, Robot

_RANGES = {"-100..100": (-100, 100), "0..100": (0, 100)}  # LeRobot's, from one limit to the other
UNITS = ("radians", "degrees", *_RANGES)


def units_by_joint(joint_units: Any) -> dict[str, str]:
    """Return the option as a dict, in which "*" stands for the joints that it does not name."""
    named = joint_units if isinstance(joint_units, Mapping) else {"*": joint_units}
    return {"*": "radians"} | {name: choice("joint_units", unit, UNITS) for name, unit in named.items()}


def match_joints(robot: Robot, width: int, names: Sequence[str] | None) -> dict[int, int]:
    """Return the column of the state that moves each link: by name if any name is a joint's, else by order."""
    loose = {joint.casefold(): index for joint, index in robot.joints.items()}
    found = (robot.joints.get(name, loose.get(name.casefold().removesuffix(".pos"))) for name in names or ())
    columns = {index: column for column, index in enumerate(found) if index is not None}
    driven = [index for index in robot.movable if not robot.links[index].mimic]
    if columns:
        if resting := [robot.links[index].joint for index in driven if index not in columns]:
            warnings.warn(f"the state has no value for {', '.join(resting)}, which stay at rest", stacklevel=2)
        return columns
    for order in (driven, robot.movable):
        if width == len(order):
            return {index: column for column, index in enumerate(order)}
    joints = ", ".join(robot.links[index].joint for index in driven)
    raise ValueError(f"state has {width} values, and the URDF {len(driven)} joints ({joints:.300}); name the values")


def joint_positions(robot: Robot, values: Mapping[int, np.ndarray], units: Mapping[str, str]) -> np.ndarray:
    """Return [steps, L] positions from some links' values [steps]."""
    if unknown := units.keys() - {"*", *robot.joints}:
        raise ValueError(f"joint_units names {min(unknown)!r}, which is no moving joint of the URDF")
    links = robot.links
    given = {i: _position(links[i], own, units.get(links[i].joint, units["*"])) for i, own in values.items()}
    return robot.positions(len(next(iter(given.values()))), given)


def _position(link: Link, given: np.ndarray, unit: str) -> np.ndarray:
    values = np.radians(given) if unit == "degrees" and link.type in TURNING else given
    if link.limits is None:
        if unit in _RANGES:
            raise ValueError(f"joint {link.joint!r} has no limits, so its unit cannot be {unit}")
        return np.unwrap(values) if link.type in TURNING else values  # a wheel's angle may jump by a whole turn
    lower, upper = link.limits
    if unit in _RANGES:
        least, most = _RANGES[unit]
        values = lower + (values - least) / (most - least) * (upper - lower)
    # Calibration leaves a real joint somewhat past its limits, and another unit leaves it far past.
    if (beyond := np.maximum(lower - values, values - upper)).max() > upper - lower:
        raise ValueError(
            f"joint {link.joint!r} reaches {given[beyond.argmax()]:.4g}, far past its limits of {lower:.3g} to "
            f"{upper:.3g}; set joint_units to one of {', '.join(UNITS)}"
        )
    return values
