"""Next actions of a hand-guided Franka Panda, against constant velocity, with whole demonstrations held out.

    python benchmarks/robot.py [--split valid] [--seeds N] [--set NAME=VALUE ...]
    python benchmarks/robot.py --speed

Of each task's nine demonstrations, six train, one validates and two test. No model is told the task or the goal.
"""

import argparse
import time

import numpy as np
from scipy.spatial.transform import Rotation
from sklearn.linear_model import Ridge
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from timing import SHARED, print_table

import polytoken as pt
from polytoken.cli.options import parse_assignments

ROBOTS = SHARED / "data" / "robots"
HISTORY, AHEAD, STRIDE = 8, (1, 10, 50), 4
SPLITS = np.array(["train"] * 6 + ["valid"] + ["test"] * 2)


def errors(guess, truth):
    """Return [horizons, 2]: the mean distance in centimetres and the mean angle in degrees."""
    guess, truth = guess.reshape(-1, 6), truth.reshape(-1, 6)
    turn = Rotation.from_rotvec(guess[:, 3:].copy()) * Rotation.from_rotvec(truth[:, 3:].copy()).inv()
    each = np.column_stack([np.linalg.norm(guess[:, :3] - truth[:, :3], axis=1), np.degrees(turn.magnitude())])
    return each.reshape(-1, len(AHEAD), 2).mean(0)


def peers(windows, truth, train):
    """Return each peer's guesses [windows, horizons, 6] under every setting that it may choose from."""
    poses = np.stack([window.columns["pose"] for window in windows])
    turns = [Rotation.from_quat(poses[:, step, [4, 5, 6, 3]]) for step in range(HISTORY)]
    velocities = [
        np.hstack([poses[:, -1, :3] - poses[:, -1 - span, :3], (turns[-1] * turns[-1 - span].inv()).as_rotvec()]) / span
        for span in range(1, HISTORY)
    ]
    steady = [velocity[:, None] * np.array(AHEAD)[:, None] for velocity in velocities]

    def fitted(model, x):
        model = make_pipeline(StandardScaler(), model).fit(x[train], truth[train].reshape(train.sum(), -1))
        return model.predict(x).reshape(truth.shape)

    def with_pose(*more):
        return np.hstack([poses[:, -1], *more])

    return {
        "Standing still": [np.zeros_like(truth)],
        "Constant velocity": steady,
        "Damped constant velocity": [gain * guess for guess in steady for gain in np.linspace(0.3, 1, 15)],
        "Ridge regression": [fitted(Ridge(alpha), with_pose(*velocities)) for alpha in 10.0 ** np.arange(-3, 4)],
        "Nearest neighbours": [
            fitted(KNeighborsRegressor(count, weights="distance"), with_pose(velocities[span]))
            for count in (5, 20, 60)
            for span in (0, 6)
        ],
    }


def accuracy(split, seeds, changes):
    with np.load(ROBOTS / "robotasks_panda.npz") as tasks:
        job = pt.next_actions(
            [{"pose": poses} for task in tasks.values() for poses in task], history=HISTORY, ahead=AHEAD, stride=STRIDE
        )
    table = job["data"]
    table["split"] = SPLITS[table["episode"] % len(SPLITS)]
    truth = table[job["target"]].to_numpy().reshape(len(table), len(AHEAD), 6)
    train, valid, scored = ((table["split"] == name).to_numpy() for name in ("train", "valid", split))
    found = {}
    for name, guesses in peers(table["window"], truth, train).items():
        # A peer takes its best setting on the validation rows, anew for each horizon and for place and rotation.
        best = np.argmin([errors(guess[valid], truth[valid]) for guess in guesses], 0)
        found[name] = np.take_along_axis(np.array([errors(g[scored], truth[scored]) for g in guesses]), best[None], 0)
    for seed in range(seeds):
        start = time.process_time()
        run = pt.fit(**job | {"data": table[train | valid]}, split_column="split", seed=seed, quiet=True, **changes)
        name = f"polytoken, seed {seed}, trained in {time.process_time() - start:.0f} CPU-seconds"
        guess = run.predict(table[scored])[[f"{target}_pred" for target in job["target"]]].to_numpy()
        found[name] = errors(guess, truth[scored])
    header = [f"{scored.sum():,} {split} windows", *(f"+{k}, {unit}" for k in AHEAD for unit in ("cm", "degrees"))]
    print_table(header, [(name, *(f"{value:.3g}" for value in row.ravel())) for name, row in found.items()])


def speed():
    rng, urdf, rows = np.random.default_rng(0), (ROBOTS / "urdf" / "solo12.urdf").read_text("utf-8"), []
    for steps, moments, repeats in ((8, 16, 200), (100_000, 16, 5), (100_000, 4096, 3)):
        columns = ({key: rng.normal(size=(steps, 12)) for key in ("state", "action")} for _ in range(repeats + 1))
        first, *episodes = (pt.Episode(each, urdf=urdf) for each in columns)
        tokens, start = pt.tokenize("robot", first, moments=moments), time.process_time()
        pt.tokenize_many("robot", episodes, moments=moments)
        rows.append((f"{steps:,}", f"{len(tokens):,}", f"{1000 * (time.process_time() - start) / repeats:.1f}"))
    print_table(["Solo 12, generated steps", "tokens", "CPU-milliseconds"], rows)


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--split", choices=("valid", "test"), default="test")
    parser.add_argument("--seeds", type=int, default=2)
    parser.add_argument("--set", action="append", default=[])
    parser.add_argument("--speed", action="store_true", help="time the tokenizer instead")
    chosen = parser.parse_args()
    if chosen.speed:
        speed()
    else:
        accuracy(chosen.split, chosen.seeds, {"workers": 1} | parse_assignments(chosen.set))


if __name__ == "__main__":
    main()
