import numpy as np
import pytest

from polytoken import TokenSet, pack


def pair(**more):
    return TokenSet(domain="graph", ids=[1, 1], edges=[[0], [1]], relations=[1], **more)


def test_edges_are_offset_and_nothing_else_is():
    batch = pack([pair(), [pair(), pair()]])
    assert batch.structure.edges.tolist() == [[0, 2, 4], [1, 3, 5]]
    assert batch.structure.relations.tolist() == [1, 1, 1]
    assert batch.contents["graph"].ids.flatten().tolist() == [1] * 6
    assert (len(batch), batch.structure.sample_lengths.tolist()) == (2, [2, 4])


def test_sets_share_a_frame_only_when_asked():
    here, there = (pair(coords=np.array([[0, 0, 0], [1, 0, 0]]) + np.array([x, 0, 0])) for x in (5e6, 5e6 + 10.001))
    assert pack([[here, pair(), there]]).structure.frames.tolist() == [0, -1, 2]
    shared = pack([[here, there], here], shared_frame=True).structure
    assert shared.frames.tolist() == [0, 0, 2]
    np.testing.assert_allclose(shared.coords[:4, 0] - shared.coords[0, 0], [0, 1, 10.001, 11.001], atol=1e-5)


def test_timestamps_as_positions_stay_distinct():
    tokens = TokenSet(domain="x", ids=[0, 0], positions=[1_800_000_000, 1_800_000_001])
    assert pack([tokens]).structure.positions[:, 0].tolist() == [0, 1]


@pytest.mark.parametrize(
    ("samples", "cause"),
    [
        ([], "at least one sample"),
        (pair(), "list of samples"),
        ([pair(), []], "sample 1"),
        (["CCO"], "sample 0"),
        ([pair().replace(edges=[[0], [2]]), pair()], "edge to a token"),
        ([pair(), TokenSet(domain="graph", ids=[[1, 2]])], "same options"),
    ],
)
def test_bad_batches_are_refused(samples, cause):
    with pytest.raises(ValueError, match=cause):
        pack(samples)
