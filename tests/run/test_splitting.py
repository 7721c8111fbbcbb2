import numpy as np
import pytest

import polytoken as pt

RINGS = [f"C1{'C' * n}C1" for n in range(1, 21)]
TABLE = {
    "smiles": [ring + tail for ring in RINGS for tail in ("O", "N", "F", "Cl", "Br")],
    "y": np.arange(100) + 0.5,
    "batch": [f"lot {row % 20}" for row in range(100)],
}


def report(table=TABLE, **settings):
    quick = {"quiet": True, "depth": 1, "width": 8, "heads": 2, "steps": 1}
    return pt.fit(table, inputs={"smiles": "molecule"}, target="y", **quick | settings).report


def held_out(**settings):
    return np.array(report(**settings)["held_out_rows"]["test"])


def test_each_kind_of_split_holds_out_a_tenth_in_its_own_way():
    assert len(set(held_out(split="scaffold") // 5)) == 2
    assert len(set(held_out(group_column="batch") % 20)) == 2
    assert (held_out(split="stratified") // 10).tolist() == list(range(10))
    assert len(rows := held_out(split="random")) == 10 and len(set(rows // 5)) > 2


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"split": "time"}, "unknown split"),
        ({"split": "scaffold", "group_column": "batch"}, "either"),
        ({"table": TABLE | {"batch": ["a", ""] * 50}, "group_column": "batch"}, "row 2: batch is empty"),
    ],
)
def test_a_split_that_cannot_be_drawn_is_refused(settings, cause):
    with pytest.raises(ValueError, match=cause):
        report(**settings)


def test_copies_across_given_splits_are_reported(capsys):
    table = {"smiles": ["CCO", "CCN", "CCC", "OCC"], "y": [1.5, 2, 3, 4], "s": ["train", "train", "test", "test"]}
    assert report(table, split_column="s", quiet=False)["also_in_train"] == {"valid": [], "test": [3]}
    assert "1 of 2 test inputs are also in train; the first is table, row 4" in capsys.readouterr().err
