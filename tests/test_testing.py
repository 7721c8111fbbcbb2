import itertools
import threading

import numpy as np
import pytest
import torch
import trimesh

import polytoken as pt
from polytoken import registry

SIGNALS = [[1, 2, 3], [4, 0], [2]]
HINGE = """<robot><link name="a"/><link name="b"/>
<joint name="j" type="continuous"><parent link="a"/><child link="b"/></joint></robot>"""
DISC = "sketch 0 0 0\noutline\ncircle 0 0 60\nnew 1 0 50\n"
DECLARED = {"id_sizes": (5,), "feature_shape": (1,), "axes": 1, "relations": ("next",)}


@pytest.fixture
def inputs(samples):
    ring = {"x": np.eye(3), "edge_index": [[0, 1, 2], [1, 2, 0]]}
    return samples | {
        "code": samples["code"][:2],
        "graph": [ring, {"x": np.ones((1, 3))}],
        "number": [1.5, -20.0],
        "protein": ["GASK:VL", "K"],
        "mesh": [trimesh.creation.box(), trimesh.creation.icosahedron()],
        "voxels": [np.ones((3, 3, 3), bool), np.eye(9, dtype=bool)[:, :, None].repeat(4, 2)],
        "cad": [f"grid 0.05\n{DISC}", f"grid 0.05\n{DISC}{DISC.replace('new', 'join')}"],
        "robot": [{"urdf": HINGE, "state": [[0.1], [0.3]], "action": [1, 2]}, {"pose": np.eye(3), "goal": [1, 2, 3]}],
    }


@pytest.mark.parametrize("domain", registry.BUILT_IN)
def test_built_in_domains_keep_the_contract(domain, inputs):
    pt.testing.check_domain(domain, inputs[domain], workers=1)


@pytest.fixture(autouse=True)
def forgotten_domain():
    yield
    registry._DOMAINS.pop("faulty", None)


def sound(x, **changes):
    order = np.arange(len(x))
    fields = {
        "ids": x,
        "features": np.array(x, np.float32)[:, None],
        "positions": order,
        "edges": np.stack([order[:-1], order[1:]]),
        "source": order,
        "labels": list(map(str, x)),
    }
    return pt.TokenSet(domain="faulty", **fields | changes)


def check(tokenizer=lambda x: sound(x), workers=1, **declared):
    pt.register("faulty", **DECLARED | declared)(tokenizer)
    pt.testing.check_domain("faulty", SIGNALS, workers=workers)


def encoder(forward):
    class Encoder(torch.nn.Linear):
        def __init__(self, layout, width):
            super().__init__(1, width)
            self.noise = torch.randn(width)

        def forward(self, content):
            return forward(self, super().forward(content.features))

    return Encoder


def test_a_sound_domain_passes_and_leaves_the_random_state_alone():
    state = torch.get_rng_state()
    check(encoder=encoder(lambda self, x: x))
    assert torch.equal(state, torch.get_rng_state())


calls = itertools.count()
FAULTS = {
    "sample 0: raised KeyError": {"tokenizer": lambda x: {}[0]},
    "ids has 1 fields": {"id_sizes": (5, 5)},
    "sample 1: field 0 of ids runs from 0 to 4": {"id_sizes": (4,)},
    r"shape \(1,\), and feature_shape=None": {"feature_shape": None},
    "declare axes=1": {"axes": 0},
    "features holds NaN": {"tokenizer": lambda x: sound(x, features=np.full((len(x), 1), np.nan))},
    "edges run from 0 to 3": {"tokenizer": lambda x: sound(x, edges=[[0], [3]])},
    "edges must be integers": {"tokenizer": lambda x: sound(x, edges=[[0.0], [0.5]])},
    "there are 0 declared relations": {"relations": ()},
    "source must be": {"tokenizer": lambda x: sound(x, source=None)},
    "labels must be": {"tokenizer": lambda x: sound(x, labels=["one"])},
    "other positions on a second call": {"tokenizer": lambda x: sound(x, positions=[next(calls)] * len(x))},
    "misspelt option is accepted": {"tokenizer": lambda x, **options: sound(x)},
    "setting 'task' of its own": {"tokenizer": lambda x, task=None: sound(x)},
    "plain values in info": {"tokenizer": lambda x: sound(x, info={"lock": threading.Lock()})},
    "with its batch-mates": {"encoder": encoder(lambda self, x: x - x.mean(0))},
    "weight gets no gradient": {"encoder": encoder(lambda self, x: x.detach())},
    "NaN or infinite gradient": {"encoder": encoder(lambda self, x: x + (x - x).sqrt())},
    "options cannot be saved": {"tokenizer": lambda x, kinds=frozenset(): sound(x)},
    "other unit with the stored options": {"tokenizer": lambda x, span=(1, 2): sound(x, unit=1 + (span == (1, 2)))},
    "loaded run gives other vectors": {"encoder": encoder(lambda self, x: x + self.noise)},
}


@pytest.mark.parametrize("message", FAULTS)
def test_a_fault_is_named(message):
    with pytest.raises(AssertionError, match=f"^faulty, .*{message}"):
        check(**FAULTS[message])


def test_tokens_that_depend_on_the_process_are_caught():
    def tokenizer(x):
        import os

        return pt.TokenSet(domain="faulty", ids=x[:1], positions=[os.getpid()], labels=["first"])

    with pytest.raises(AssertionError, match="other positions in another process"):
        check(tokenizer, workers=2)


def test_a_faulty_call_is_not_blamed_on_the_domain():
    with pytest.raises(ValueError, match="two or more samples"):
        pt.testing.check_domain("text", "one text")
    with pytest.raises(ValueError, match="no option 'vocabulary'"):
        pt.testing.check_domain("text", ["a", "b"], vocabulary=None)
