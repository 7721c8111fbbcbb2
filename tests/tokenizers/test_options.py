import numpy as np
import pytest

import polytoken as pt
from polytoken.registry import get_domain

INPUTS = {
    "code": "x = 1",
    "graph": {"num_nodes": 2},
    "image": np.zeros((8, 8), np.uint8),
    "molecule": "CCO",
    "points": np.eye(3),
    "text": "word",
}


@pytest.mark.parametrize("value", [-1, float("nan"), np.ones(2), [[]]], ids=repr)
@pytest.mark.parametrize("domain", INPUTS)
def test_a_bad_value_of_any_option_is_refused_by_name(domain, value):
    for option in get_domain(domain).option_names:
        with pytest.raises(ValueError, match=option):
            pt.tokenize(domain, INPUTS[domain], **{option: value})


@pytest.mark.filterwarnings("error")
def test_narrow_integers_count_as_plain_ones():
    cloud = np.random.default_rng(0).random((200, 3))
    narrow = pt.tokenize("points", cloud, groups=np.int8(100), neighbours=np.int8(16))
    assert narrow == pt.tokenize("points", cloud, groups=100, neighbours=16)
