import gzip
import json
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

import polytoken as pt
from polytoken.cli import main
from polytoken.tokenizers.robot.scene import BLOCKS, RELATIONS

LINKS = [f'<link name="{name}"/>' for name in ("base", "upper", "fore", "left", "right")]
JOINTS = [
    '<joint name="shoulder" type="revolute"><parent link="base"/><child link="upper"/><origin xyz="0 0 1"/>'
    '<axis xyz="0 0 2"/><limit lower="-2" upper="2"/></joint>',
    '<joint name="elbow" type="continuous"><parent link="upper"/><child link="fore"/><origin xyz="1 0 0"/>'
    '<axis xyz="0 0 1"/></joint>',
    '<joint name="grip" type="prismatic"><parent link="fore"/><child link="left"/><origin xyz="0.5 0 0"/>'
    '<axis xyz="0 1 0"/><limit lower="0" upper="0.1"/></joint>',
    '<joint name="twin" type="prismatic"><parent link="fore"/><child link="right"/><origin xyz="0.5 0 0"/>'
    '<axis xyz="0 1 0"/><limit lower="-0.1" upper="0"/><mimic joint="grip" multiplier="-1"/></joint>',
]
NAMES = ["shoulder.pos", "elbow.pos", "grip.pos"]


def urdf(*elements):
    return '<?xml version="1.0" encoding="utf-8"?>\n<robot name="bräu">\n' + "\n".join(elements) + "\n</robot>\n"


ARM = urdf(*LINKS, *JOINTS)


def states(steps, seed=0):
    return np.random.default_rng(seed).uniform((-2, -1.5, 0), (2, 1.5, 0.1), (steps, 3))


def poses(steps, seed=0):
    turns = Rotation.random(steps, random_state=seed).as_quat()[:, [3, 0, 1, 2]]
    return np.hstack([np.random.default_rng(seed).normal(size=(steps, 3)), turns])


def robot(x, **options):
    return pt.tokenize("robot", x, **options)


def places(tokens):
    return dict(zip(tokens.labels, (tokens.coords + tokens.origin).numpy(), strict=True))


def related(tokens, relation):
    pairs = tokens.edges[:, tokens.relations == RELATIONS.index(relation)].T.tolist()
    return {(tokens.labels[a], tokens.labels[b]) for a, b in pairs}


def assert_alike(one, other):
    for field in ("ids", "features", "positions", "coords", "edges", "relations"):
        torch.testing.assert_close(getattr(one, field), getattr(other, field), atol=1e-5, rtol=1e-5)


def lerobot(folder, version, lengths=(6, 4, 5)):
    """Write a data set in LeRobot's layout, and return its episodes' columns."""
    episodes = [{"observation.state": states(n, seed), "action": states(n, 9 + seed)} for seed, n in enumerate(lengths)]
    frames = [
        pd.DataFrame({key: list(values) for key, values in columns.items()}).assign(
            timestamp=np.arange(n, dtype=np.float32) / 30,
            frame_index=range(n),
            episode_index=number,
            index=range(n),
            task_index=number % 2,
            **{"next.reward": 1.0},
        )
        for number, (columns, n) in enumerate(zip(episodes, lengths, strict=True))
    ]
    (folder / "data/chunk-000").mkdir(parents=True)
    (folder / "meta/episodes").mkdir(parents=True)
    names = NAMES if version == 3 else {"motors": NAMES}
    features = {key: {"dtype": "float32", "shape": [3], "names": names} for key in episodes[0]}
    (folder / "meta/info.json").write_text(json.dumps({"fps": 30, "features": features}))
    if version == 3:
        pd.concat(frames).sample(frac=1, random_state=0).to_parquet(folder / "data/chunk-000/file-000.parquet")
        pd.DataFrame({"task_index": [0, 1]}, index=["lift", "push"]).to_parquet(folder / "meta/tasks.parquet")
    else:
        for number, frame in enumerate(frames):
            frame.to_parquet(folder / f"data/chunk-000/episode_{number:06d}.parquet")
        (folder / "meta/tasks.jsonl").write_text('{"task_index": 0, "task": "lift"}\n{"task_index": 1, "task": "push"}')
    return episodes


def test_a_urdf_alone_is_its_tree_at_rest(tmp_path):
    (tmp_path / "arm.urdf").write_text(ARM, "utf-8")
    tokens = robot(tmp_path / "arm.urdf")
    assert list(tokens.labels) == ["base", "upper on shoulder", "fore on elbow", "left on grip", "right on twin"]
    assert ("fore on elbow", "upper on shoulder") in related(tokens, "parent")
    assert related(tokens, "child") == {(b, a) for a, b in related(tokens, "parent")}
    assert ("right on twin", "left on grip") in related(tokens, "mimic")
    np.testing.assert_allclose(places(tokens)["left on grip"], [1.5, 0, 1], atol=1e-6)


@given(st.floats(-2, 2), st.floats(-9, 9), st.floats(0, 0.1))
def test_forward_kinematics_of_a_planar_arm(shoulder, elbow, grip):
    found, both = places(robot([[shoulder, elbow, grip]], urdf=ARM)), shoulder + elbow
    wrist = np.array([np.cos(shoulder) + np.cos(both) / 2, np.sin(shoulder) + np.sin(both) / 2, 1])
    sideways = grip * np.array([-np.sin(both), np.cos(both), 0])
    np.testing.assert_allclose(found["0: left on grip"], wrist + sideways, atol=1e-6)
    np.testing.assert_allclose(found["0: right on twin"], wrist - sideways, atol=1e-6)


def test_real_robots(shared):
    folder = shared / "data/robots/urdf"
    assert [len(robot(folder / f"{name}.urdf")) for name in ("panda", "solo12", "so101")] == [13, 17, 8]
    ready = [[0, -np.pi / 4, 0, -3 * np.pi / 4, 0, np.pi / 2, np.pi / 4, 0.04]]
    hand = places(robot(ready, urdf=folder / "panda.urdf"))["0: panda_hand_tcp on panda_hand_tcp_joint"]
    np.testing.assert_allclose(hand, [0.307, 0, 0.487], atol=1e-3)
    # This file lists its joints from the gripper down, and a state goes from the base up.
    names = ["shoulder_pan", "shoulder_lift", "elbow_flex", "wrist_flex", "wrist_roll", "gripper"]
    state, arm = np.linspace(0, 1, 6)[None], folder / "so101.urdf"
    assert robot(state, urdf=arm) == robot({"state": state[:, ::-1], "names": {"state": names[::-1]}}, urdf=arm)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("ARM.URDF", ARM.replace("\n", "\r\n").encode("utf-8-sig")),
        ("arm.urdf", ("\n\n" + ARM).encode("utf-16")),
        ("arm.urdf", ARM.encode("cp1252")),
        ("arm.urdf.gz", gzip.compress(ARM.encode())),
        ("arm.urdf", urdf(*LINKS, *JOINTS, "<gazebo><sensor:camera/></gazebo>").encode()),
        ("arm.urdf", urdf(*LINKS, *JOINTS, '<transmission><joint name="grip"/></transmission>').encode()),
    ],
    ids=["windows", "utf-16", "cp1252", "gzip", "undeclared prefix", "transmission"],
)
def test_a_urdf_as_people_save_it(name, content, tmp_path):
    (tmp_path / name).write_bytes(content)
    assert robot(tmp_path / name) == robot({"urdf": ARM})


BAD_URDFS = {
    "not valid XML": ARM[:200],
    "outer tag is <sdf>": "<sdf/>",
    "xacro FILE": urdf('<xacro:include filename="arm.xacro"/>'),
    "1 to 1,024 links": urdf(),
    "two links are named 'base'": urdf(*LINKS, LINKS[0], *JOINTS),
    "names the link 'right'": urdf(*LINKS[:-1], *JOINTS),
    "no joints connect": urdf(*LINKS, *JOINTS[1:]),
    "child of two joints": urdf(*LINKS, *JOINTS, JOINTS[0].replace("shoulder", "again")),
    "a loop of joints": ARM.replace('<parent link="base"/>', '<parent link="fore"/>'),
    "the type 'ball'": ARM.replace("continuous", "ball"),
    "axis of length 0": ARM.replace("0 0 2", "0 0 0"),
    "joint 'grip': origin xyz is '0,5 0 0'": ARM.replace("0.5", "0,5"),
    "not 3 finite numbers": ARM.replace("0.5", "nan"),
    "in a loop": ARM.replace('mimic joint="grip"', 'mimic joint="twin"'),
    "which is no moving joint": ARM.replace('mimic joint="grip"', 'mimic joint="thumb"'),
}


@pytest.mark.parametrize("message", BAD_URDFS)
def test_a_bad_urdf_is_named_with_its_fault(message, tmp_path):
    (tmp_path / "bad.urdf").write_text(BAD_URDFS[message], "utf-8")
    with pytest.raises(ValueError, match=rf"bad\.urdf: .*{message}"):
        robot(tmp_path / "bad.urdf")


@settings(max_examples=10)
@given(st.permutations(LINKS + JOINTS), st.permutations(range(3)))
def test_the_order_of_a_file_s_elements_and_of_named_values_does_not_matter(elements, order):
    state = states(3)
    shuffled = {"state": state[:, order], "names": {"state": [NAMES[i].upper() for i in order]}}
    assert robot(shuffled, urdf=urdf(*elements)) == robot(state, urdf=ARM)


def test_joint_units():
    state, want = states(4), robot(states(4), urdf=ARM)
    degrees = np.column_stack([np.degrees(state[:, :2]), state[:, 2]])
    assert_alike(robot(degrees, urdf=ARM, joint_units="degrees"), want)
    units = {"shoulder": "-100..100", "grip": "0..100"}
    assert_alike(robot(state * (50, 1, 1000), urdf=ARM, joint_units=units), want)
    assert_alike(robot(state + np.outer([0, 1, -1, 0], [0, 2 * np.pi, 0]), urdf=ARM), want)
    with pytest.raises(ValueError, match=r"'shoulder' reaches .* set joint_units"):
        robot(degrees, urdf=ARM)


def test_values_that_are_no_joints_stay_observations_and_missing_joints_warn():
    with pytest.warns(UserWarning, match="no value for elbow, grip"):
        tokens = robot({"state": states(1), "names": {"state": ["heat", "shoulder", "charge"]}}, urdf=ARM)
    assert tokens.labels[-1] == "0: state[0:2]"


def test_poses_do_not_depend_on_a_quaternion_s_sign_or_order_or_on_the_clock_s_start():
    pose = poses(5)
    want, flipped = robot({"pose": pose}), pose.copy()
    flipped[::2, 3:] *= -1
    assert_alike(robot({"pose": flipped}), want)
    assert_alike(robot({"pose": pose[:, [0, 1, 2, 4, 5, 6, 3]]}, quaternions="xyzw"), want)
    assert robot({"pose": pose, "timestamp": 1.7e9 + np.array([0, 0.101, 0.2, 0.299, 0.4])}) == want


def test_a_lost_frame_counts_as_time():
    times = np.array([0, 1, 2, 4, 5])
    tokens = robot({"pose": np.outer(times, [0.01, 0, 0]), "timestamp": times / 30})
    assert tokens.positions[:, 0].tolist() == times.tolist()
    np.testing.assert_allclose(tokens.features[1:, BLOCKS["velocity"]], [[0.01, 0, 0]] * 4, atol=1e-6)
    assert tokens.features[:, BLOCKS["acceleration"]].abs().max() < 1e-9


def test_a_base_carries_the_robot():
    quarter_turn = [10, 0, 0, 0.5**0.5, 0, 0, 0.5**0.5]
    found = places(robot({"state": [[0, 0, 0]], "base": quarter_turn}, urdf=ARM))
    np.testing.assert_allclose(found["0: fore on elbow"], [10, 1, 1], atol=1e-6)


def test_time_contact_and_goal_are_relations():
    columns = {"state": states(3), "object.cup": poses(3), "contact.left.cup": [0, 1, 0], "goal.cup": [1, 2, 3]}
    tokens = robot(columns | {"contact.base": [True, False, False]}, urdf=ARM)
    assert related(tokens, "contact") == {("1: left on grip", "1: object.cup"), ("1: object.cup", "1: left on grip")}
    assert related(tokens, "goal") == {(f"{step}: object.cup", "2: goal.cup") for step in range(3)}
    assert ("2: base", "1: base") in related(tokens, "earlier") and len(related(tokens, "later")) == 2 * 6
    touching = [label for label, on in zip(tokens.labels, tokens.features[:, BLOCKS["touching"]], strict=True) if on]
    assert touching == ["0: base", "1: left on grip", "1: object.cup"]
    assert robot(columns, urdf=ARM, ignore="object") == robot(states(3), urdf=ARM)


@given(st.integers(1, 200), st.integers(1, 20), st.data())
def test_moments_cover_every_step_and_keep_a_brief_contact_or_spike(steps, moments, data):
    brief = np.arange(steps) == data.draw(st.integers(0, steps - 1))
    tokens = robot({"pose": np.zeros((steps, 3)), "contact.pose": brief, "observation.force": brief}, moments=moments)
    spans = tokens.source[::2, 1:]
    assert len(spans) == min(steps, moments) and [0, *spans[:, 1].tolist()] == [*spans[:, 0].tolist(), steps]
    assert tokens.features[:, BLOCKS["touching"]].sum() == 1 and tokens.features[:, BLOCKS["observation"]].any()


@pytest.mark.parametrize("moments", [1, 3, 16])
def test_the_last_action_is_never_shown(moments):
    state, action = states(6), states(6, seed=1)
    tokens = robot({"state": state, "action": action}, moments=moments)
    assert tokens == robot({"state": state, "action": action[:-1]}, moments=moments)
    action[-2] += 1
    assert tokens != robot({"state": state, "action": action}, moments=moments)


BAD_EPISODES = {
    "no column 'postion'": {"postion": poses(2)},
    "two columns stand for state": {"state": [[1]], "observation.state": [[1]]},
    "state is NaN or too large at step 1": {"state": [[0], [np.nan]]},
    "equally many numbers": {"state": [[0], [1, 2]]},
    "state must be numbers": {"state": [["a"]]},
    "3 values .* or 7": {"pose": np.ones((2, 6))},
    "unit quaternion at step 0": {"pose": np.ones((2, 7))},
    "differ in their number of steps": {"state": states(4), "pose": poses(3)},
    "has no steps": {"state": np.empty((0, 2))},
    "timestamp does not increase at step 1": {"state": states(2), "timestamp": [1, 1]},
    "needs a state": {"action": states(2)},
    "neither true nor false": {"pose": poses(1), "contact.pose": [0.3]},
    "the bodies are pose": {"pose": poses(1), "contact.pose.cup": [1]},
    "whose goal it is": {"urdf": ARM, "goal": [0, 0, 0]},
    r"the URDF 3 joints \(shoulder, elbow, grip\)": {"urdf": ARM, "state": [[0, 0]]},
    "as many distinct names": {"state": states(1), "names": {"state": ["a", "b"]}},
    "must be XML text or a Path": {"urdf": "arm.urdf"},
    "pass arrays in a list": np.zeros(3),
}


@pytest.mark.parametrize("message", BAD_EPISODES)
def test_a_bad_episode_is_refused(message):
    with pytest.raises(ValueError, match=message):
        robot(BAD_EPISODES[message])


def test_bad_options_and_too_many_tokens_are_refused():
    bad = {"moments": 0, "episode": -1, "joint_units": "turns", "quaternions": 1, "ignore": ["x"], "statistics": 3}
    for name, value in (bad | {"urdf": 3, "history": 0}).items():
        with pytest.raises(ValueError, match=f"^{name} "):
            robot(states(2), **{name: value})
    with pytest.raises(ValueError, match="lower moments"):
        robot(np.zeros((1000, 2000), bool), moments=1000)


@pytest.mark.parametrize("version", [2, 3])
def test_lerobot_data_sets(version, tmp_path):
    want = lerobot(tmp_path, version)
    with warnings.catch_warnings(action="error"):
        found = pt.read_episodes(tmp_path, urdf=ARM)
    assert [episode.task for episode in found] == ["lift", "push", "lift"] and found[0].names["action"] == NAMES
    assert [robot(episode) for episode in found] == [robot(columns, urdf=ARM) for columns in want]
    file = sorted(tmp_path.glob("data/*/*"))[-1]
    assert robot(file, episode=2) == robot(tmp_path, episode=2) == robot(want[2])
    with pytest.raises(ValueError, match="has no episode 7"):
        robot(file, episode=7)
    with pytest.raises(ValueError, match=r"holds 3 episodes.*read_episodes"):
        robot(tmp_path)


def test_what_a_file_holds_beyond_numbers_is_reported(tmp_path):
    pictures = [{"bytes": b"...", "path": "a.png"}] * 2
    pd.DataFrame({"state": list(states(2)), "observation.image": pictures}).to_parquet(tmp_path / "a.parquet")
    np.savez(tmp_path / "b.npz", States=states(2), notes=[1], **{"observation.image": np.zeros((2, 4, 4, 3))})
    for name in ("a.parquet", "b.npz"):
        with pytest.warns(UserWarning, match=rf"{name}: not read: .*observation\.image"):
            assert robot(tmp_path / name) == robot(states(2))


def test_files_of_arrays_and_damaged_ones(tmp_path):
    np.save(tmp_path / "a.npy", states(3))
    np.savez(tmp_path / "a.npz", state=states(3), urdf=ARM)
    assert robot(tmp_path / "a.npy", urdf=ARM) == robot(str(tmp_path / "a.npz")) == robot(states(3), urdf=ARM)
    pd.DataFrame({"state": [[1.0], [1.0, 2.0]]}).to_parquet(tmp_path / "a.parquet")
    with pytest.raises(ValueError, match="1 values in row 1, and 2 in row 2"):
        robot(tmp_path / "a.parquet")
    for whole in list(tmp_path.iterdir()):
        for length in (0, whole.stat().st_size - 30):
            (cut := tmp_path / f"cut{whole.suffix}").write_bytes(whole.read_bytes()[:length])
            with pytest.raises(ValueError, match=rf"cut\{whole.suffix}: cannot be read"):
                robot(cut)


def test_windows_are_followed_by_their_targets(tmp_path):
    episodes = lerobot(tmp_path, 3)
    with pytest.warns(UserWarning, match="left out 1 episode.* fewer than 5 steps; the first is number 1"):
        job = pt.next_actions(tmp_path, history=4, ahead=(1, 2))
    table, action = job["data"], episodes[0]["action"]
    assert table[["episode", "step", "task"]].to_numpy().tolist() == [[0, 3, "lift"], [0, 4, "lift"], [2, 3, "lift"]]
    assert job["target"][2:4] == ["grip.pos+1", "shoulder.pos+2"]
    np.testing.assert_array_equal(table.loc[1, job["target"]].to_numpy(float), action[4:6].ravel())
    assert robot(table["window"][1]) == robot({"state": episodes[0]["observation.state"][1:5], "action": action[1:4]})
    job = pt.next_actions(episodes[0], history=2, relative=True)
    np.testing.assert_allclose(job["data"][job["target"]], np.diff(action, axis=0))


def test_a_pose_s_target_is_the_move_that_leads_to_it():
    pose = poses(6)
    job = pt.next_actions([{"pose": pose}], history=2, ahead=3)
    assert job["target"] == [f"d_{axis}+3" for axis in ("x", "y", "z", "rx", "ry", "rz")]
    moves, turns = job["data"][job["target"]].to_numpy(copy=True), Rotation.from_quat(pose[:, [4, 5, 6, 3]])
    np.testing.assert_allclose(pose[1:3, :3] + moves[:, :3], pose[4:, :3])
    np.testing.assert_allclose((Rotation.from_rotvec(moves[:, 3:]) * turns[1:3]).as_matrix(), turns[4:].as_matrix())


def circles(count, steps=12):
    angles = np.random.default_rng(0).uniform(0, 7, (count, 1)) + 0.5 * np.arange(steps)
    return [
        {"state": 500 + 100 * np.column_stack([np.cos(a), np.sin(a)]), "names": {"state": ["u", "v"]}} for a in angles
    ]


def test_next_actions_are_learnt_from_whole_episodes_and_read_alike_later():
    episodes = circles(10)
    job = pt.next_actions(episodes, history=2)
    run = pt.fit(**job, steps=40, depth=1, batch_size=16, quiet=True)
    assert job["data"]["episode"][run.report["held_out_rows"]["test"]].value_counts().tolist() == [10]
    assert run.report["scores"]["test"]["d_u+1"]["rmse"] < job["data"]["d_u+1"].std() / 3

    state = episodes[0]["state"]
    swapped = pt.Episode({"state": state[-2:, ::-1], "observation.new": [1, 2]}, names={"state": ["v", "u"]})
    with pytest.warns(UserWarning, match=r"no training episode had it: observation\.new"):
        found = run.predict([state, swapped])["d_u+1_pred"]
    assert found[0] == pytest.approx(found[1], abs=1e-3)
    unfit = {
        "had 2 in training": states(2),
        "has no state": pt.Episode({"timestamp": [0, 1]}, urdf=ARM),
        "history is 2": state[:1],
        "had ['u', 'v'] in training": pt.Episode({"state": state}, names={"state": ["x", "y"]}),
    }
    for message, error in zip(unfit, run.predict(list(unfit.values()))["error"], strict=True):
        assert message in error


def test_smooth_motion_is_followed_exactly_and_the_last_action_is_not_among_its_terms():
    rng, steps = np.random.default_rng(0), np.arange(30)[:, None]
    episodes = [{"action": rng.normal() * steps**2 + rng.normal() * steps, "state": steps} for _ in range(10)]
    job = pt.next_actions(episodes, history=5)
    run = pt.fit(**job, steps=1, depth=1, quiet=True)
    assert run.report["scores"]["test"]["action_0+1"]["rmse"] < 1e-3 * job["data"]["action_0+1"].std()
    # The linear guess's weights belong to no token, and the model adds next to nothing.
    assert np.abs(np.hstack(run.explain(job["data"]["window"][0]).attribution)).max() < 1e-2
    changed = episodes[0] | {"action": episodes[0]["action"] + (steps == 29)}
    assert pt.tokenize("robot", changed).info["terms"] == pt.tokenize("robot", episodes[0]).info["terms"]


def test_windows_of_an_episode_stay_together_without_the_group_column():
    job = pt.next_actions(circles(10, steps=5) + circles(10, steps=5), history=2) | {"group_column": None}
    run = pt.fit(**job, steps=1, depth=1, quiet=True)
    assert job["data"]["episode"][run.report["held_out_rows"]["test"]].value_counts().tolist() == [6]


def test_the_commands_train_on_folders_and_tables_and_the_run_keeps_its_urdf(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("arm.urdf").write_text(ARM, "utf-8")
    for kind, size in (("calm", 0.05), ("wild", 1)):
        Path("data/train", kind).mkdir(parents=True)
        for seed in range(3):
            np.savez(f"data/train/{kind}/{seed}.npz", state=size * states(3, seed))
    Path("table.csv").write_text("take,score\ndata/train/calm/0.npz,0.1\ndata/train/wild/0.npz,0.7\n")
    rows = [{"take": {"urdf": ARM, "state": states(n).tolist()}, "score": n / 3} for n in (1, 2)]
    Path("own.jsonl").write_text("\n".join(map(json.dumps, rows)))
    how = ["--set", "urdf=arm.urdf", "--set", "depth=1", "--quiet", "--steps"]
    for arguments in (
        ["inspect", "robot", "data/train/calm/0.npz", *how[:2]],
        ["train", "data", "--domain", "robot", "--out", "classes", *how, "15"],
        ["train", "data", "--domain", "robot", "--objective", "masked", "--out", "masked", *how, "2"],
        ["train", "table.csv", "--input", "take:robot", "--target", "score", "--init", "masked", *how, "2"],
        ["evaluate", "runs/table", "own.jsonl", "--quiet"],
    ):
        with pytest.raises(SystemExit, match="0"):
            main(arguments)
    Path("arm.urdf").unlink()
    assert pt.load("classes").predict("data")["label_pred"].tolist() == ["calm"] * 3 + ["wild"] * 3
    assert len(pt.load("runs/table").tokenize(states(3))[0]) == 15
