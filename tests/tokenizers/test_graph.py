from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import polytoken as pt
from polytoken.registry import get_domain

PATH = [[0, 1], [1, 2]]  # 0 -> 1 -> 2


@pytest.fixture(scope="module")
def pyg():
    return pytest.importorskip("torch_geometric.data", reason="needs the graph extra")


@st.composite
def graphs(draw):
    nodes, edges = draw(st.integers(1, 12)), draw(st.integers(0, 30))
    generator = torch.Generator().manual_seed(draw(st.integers(0, 99)))
    optional = {
        "x": torch.randn(nodes, draw(st.integers(1, 5)), generator=generator),
        "pos": torch.randn(nodes, 3, generator=generator, dtype=draw(st.sampled_from([torch.float32, torch.float64]))),
        "edge_type": torch.randint(16, (edges,), generator=generator),
    }
    graph = {"num_nodes": nodes, "edge_index": torch.randint(nodes, (2, edges), generator=generator)}
    return graph | {name: value for name, value in optional.items() if draw(st.booleans())}


def test_the_target_of_an_edge_looks_at_its_source():
    tokens = pt.tokenize("graph", SimpleNamespace(x=np.eye(3), edge_index=PATH, edge_type=[0, 5]))
    assert (tokens.edges.tolist(), tokens.relations.tolist()) == ([[1, 2], [0, 1]], [0, 5])
    assert tokens.ids.tolist() == [[0, 1], [1, 1], [1, 0]]
    assert torch.equal(tokens.features, torch.eye(3))
    assert (tokens.source.tolist(), tokens.labels[2], tokens.positions) == ([0, 1, 2], "node 2", None)


def test_layout():
    layout = get_domain("graph").layout({"unit": 2})
    assert (layout.id_sizes, layout.feature_shape, len(layout.relations), layout.unit) == ((64, 64), (-1,), 16, 2.0)
    with pytest.raises(ValueError, match="unit"):
        pt.tokenize("graph", {"num_nodes": 1}, unit=0)


def test_a_graph_with_no_features_has_its_degrees():
    tokens = pt.tokenize("graph", {"edge_index": [[0] * 100, list(range(1, 101))]})
    assert tokens.features.shape == (101, 1)
    assert tokens.ids[:2].tolist() == [[0, 63], [1, 0]]


@given(graphs())
@pytest.mark.filterwarnings("error::UserWarning")
def test_round_trip_through_pyg(pyg, graph):
    tokens = pt.tokenize("graph", pyg.Data(**graph))
    back = tokens.to_pyg()
    assert back.validate() and back.num_nodes == graph["num_nodes"]
    for name in graph.keys() & {"x", "edge_index", "edge_type"}:
        assert torch.equal(back[name], graph[name])
    if "pos" in graph:
        torch.testing.assert_close(back.pos + getattr(back, "origin", 0), graph["pos"], atol=1e-6, rtol=0)
    assert pt.tokenize("graph", back) == tokens == pt.tokenize("graph", graph)


def test_other_domains_come_out_and_go_in_again(pyg):
    assert pt.tokenize("graph", pt.tokenize("image", np.zeros((32, 48))).to_pyg()).features.shape == (6, 768)
    text = pt.tokenize("text", "the people")
    assert pt.tokenize("graph", text.to_pyg()).features.tolist() == text.ids.tolist()


@pytest.mark.parametrize("edge_attr", [[2, 0], [[2], [0]], [[0, 0, 1], [1, 0, 0]], [[0.0, 0, 1], [1, 0, 0]]])
def test_categorical_edge_attr(edge_attr):
    assert pt.tokenize("graph", {"edge_index": PATH, "edge_attr": edge_attr}).relations.tolist() == [2, 0]


@pytest.mark.parametrize(
    "extra", [{"edge_attr": [1.0, 2.0]}, {"edge_attr": [[1, 1], [3, 0]]}, {"edge_weight": [1, 2]}, {"z": [6, 6, 8]}]
)
def test_what_is_not_read_is_named(extra):
    with pytest.warns(UserWarning, match=f"{next(iter(extra))} is not read"):
        assert pt.tokenize("graph", {"edge_index": PATH} | extra) == pt.tokenize("graph", {"edge_index": PATH})


def test_flat_map_coordinates_keep_their_precision():
    pos = np.array([[500000.01, 5000000.01], [500000.03, 5000000.05]])
    tokens = pt.tokenize("graph", {"pos": pos})
    np.testing.assert_allclose(tokens.coords.diff(dim=0), [[0.02, 0.04, 0]], atol=1e-6)


def test_tokens_are_a_dense_copy():
    x = torch.eye(3)
    tokens = pt.tokenize("graph", {"x": x})
    assert pt.tokenize("graph", {"x": x.to_sparse()}) == pt.tokenize("graph", {"x": x.bfloat16()}) == tokens
    x.zero_()
    assert tokens.features.sum() == 3


@pytest.mark.parametrize(
    ("graph", "cause"),
    [
        (None, "expected a graph"),
        ("graph.pt", "expected a graph"),
        ({"x": np.zeros((0, 4))}, "1 to"),
        ({"edge_index": [[0], [10**12]]}, "1 to"),
        ({"x": [[1.0], [np.nan]]}, "x of node 1"),
        ({"x": ["a"]}, "real numbers"),
        ({"x": [1, 2], "num_nodes": 3}, "disagree"),
        ({"num_nodes": 2.5}, "whole number"),
        ({"x": [1, 2], "edge_index": PATH}, "node 2"),
        ({"x": [1, 2], "edge_index": [[-1], [0]]}, "node -1"),
        ({"edge_index": [[0, 1], [1, 2], [2, 0]]}, r"\[2, E\]"),
        ({"edge_index": PATH, "edge_type": [0]}, "one an edge"),
        ({"edge_index": PATH, "edge_type": [0, 16]}, "0 to 15"),
        ({"pos": np.zeros((2, 4))}, "1 to 3 columns"),
        ({"pos": [[0, np.inf]]}, "pos of node 0"),
        ({"x": [1, 2], "adj_t": torch.eye(2)}, "adjacency"),
    ],
)
def test_bad_input(graph, cause):
    with pytest.raises(ValueError, match=cause):
        pt.tokenize("graph", graph)


def test_several_graphs_are_refused(pyg):
    with pytest.raises(ValueError, match="to_data_list"):
        pt.tokenize("graph", pyg.Batch.from_data_list([pyg.Data(x=torch.ones(2, 1))] * 2))
    with pytest.raises(ValueError, match="to_homogeneous"):
        pt.tokenize("graph", pyg.HeteroData())


@pytest.mark.parametrize("x", [[[1], [1, 2]], [torch.ones(2, requires_grad=True)]])
def test_a_list_that_is_no_array_is_refused_by_name(x):
    with pytest.raises(ValueError, match="x must be one array"):
        pt.tokenize("graph", {"x": x})
