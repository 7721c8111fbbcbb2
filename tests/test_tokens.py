import copy
import dataclasses
import pickle

import numpy as np
import pytest
import torch

from polytoken import TokenSet


def chain():
    return TokenSet(domain="x", ids=[5, 6, 7], edges=[[0, 1, 2], [1, 2, 0]], relations=[0, 1, 2], labels=list("abc"))


def test_it_needs_only_a_domain_and_content():
    tokens = TokenSet(domain="ecg", features=np.zeros((4, 50)), positions=np.arange(4))
    assert len(tokens) == 4
    assert repr(tokens) == "TokenSet('ecg', 4 tokens, features=[4, 50], positions=[4, 1])"
    with pytest.raises(dataclasses.FrozenInstanceError):
        tokens.domain = "other"


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({}, "ids or features"),
        ({"ids": torch.zeros(0, dtype=torch.long)}, "at least one token"),
        ({"ids": [0.5]}, "integers"),
        ({"ids": [1, 2], "positions": [0]}, "positions must be"),
        ({"ids": [1], "positions": [[0, 0, 0, 0]]}, "1 to 3 axes"),
        ({"ids": [1], "coords": [[0.0, 0.0]]}, "coords must be"),
        ({"ids": [1], "edges": [[0], [0]], "relations": [0, 1]}, "edges must be"),
    ],
)
def test_bad_shapes_are_refused(fields, cause):
    with pytest.raises(ValueError, match=cause):
        TokenSet(domain="x", **fields)


def test_survey_coordinates_keep_their_precision():
    coords = np.array([[5e5, 5e6, 100], [5e5 + 0.001, 5e6 + 0.002, 100]])
    tokens = TokenSet(domain="x", ids=[0, 0], coords=coords)
    assert tokens.coords.dtype == torch.float32
    np.testing.assert_allclose(tokens.coords.double() + tokens.origin, coords, atol=1e-8, rtol=0)


def test_take_renumbers_edges_and_leaves_none_to_a_removed_token():
    taken = chain().take(torch.tensor([2, 1]))
    assert (taken.edges.tolist(), taken.relations.tolist(), taken.labels) == ([[1], [0]], [1], ["c", "b"])


def test_labels_are_made_once_and_only_when_asked():
    calls = []
    tokens = TokenSet(domain="x", ids=[1], labels=lambda: calls.append(1) or ["a"])
    assert not calls
    assert (tokens.labels, tokens.labels, calls) == (["a"], ["a"], [1])


def test_copies_are_equal_and_changes_are_not():
    assert pickle.loads(pickle.dumps(chain())) == copy.deepcopy(chain()) == chain()
    assert chain().replace(relations=[0, 1, 1]) != chain()
