from importlib.util import find_spec

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.utils._pytree import tree_leaves

from polytoken.kernels import attention, attention_reference, backend, bucket, groups, plan_attention
from polytoken.kernels import plan as planning

# Triton's interpreter runs on NumPy, which warns when a far place overflows as intended.
pytestmark = pytest.mark.filterwarnings("ignore:overflow encountered")
needs_triton = pytest.mark.skipif(find_spec("triton") is None, reason="needs Triton")
both_paths = pytest.mark.parametrize("triton", [False, pytest.param(True, marks=needs_triton)])
TOLERANCE = {torch.float64: 1e-6, torch.float32: 2e-5, torch.float16: 3e-3, torch.bfloat16: 2e-2}


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture
def deterministic():
    """Also fills `torch.empty` with NaN, which exposes output that no kernel wrote."""
    torch.use_deterministic_algorithms(True, warn_only=True)
    yield
    torch.use_deterministic_algorithms(False)


def device_for(triton):
    return "cuda" if triton and torch.cuda.is_available() else "cpu"


def packed(*lengths, causal=False, window=None):
    lengths = torch.tensor(lengths)
    hi = lengths.cumsum(0).repeat_interleave(lengths)
    lo, own = hi - lengths.repeat_interleave(lengths), torch.arange(len(hi))
    if window is not None:
        lo, hi = lo.maximum(own - window), hi.minimum(own + window + 1)
    return lo, own + 1 if causal else hi


def structure(lo, hi, keys=None, edges_a_query=3):
    """Two frames and none, three domains, and edges that repeat, share pairs and stray out of sight."""
    queries, keys = len(lo), keys or len(lo)
    i = torch.randint(queries, (edges_a_query * queries,))
    j = (lo[i] - 2 + torch.rand(len(i)) * (hi[i] - lo[i] + 4)).long().clamp(0, keys - 1)
    edges, relations = torch.stack([i, j]), torch.randint(16, (len(i),), dtype=torch.uint8)
    return {
        "coords": torch.randn(queries, 3),
        "frames": torch.randint(-1, 2, (queries,)),
        "key_coords": torch.randn(keys, 3),
        "key_frames": torch.randint(-1, 2, (keys,)),
        "edges": torch.cat([edges, edges[:, ::3], edges[:, ::4]], 1).int(),
        "relations": torch.cat([relations, relations[::3], 15 - relations[::4]]),
        "domains": torch.randint(3, (queries,)),
    }


def make_inputs(queries, keys, heads=2, key_heads=2, width=16, dtype=torch.float32, device="cpu"):
    exact = torch.promote_types(dtype, torch.float32)
    k, v = torch.randn(keys, 2, key_heads, width).to(device, dtype).unbind(1)
    return {
        "q": torch.randn(queries, heads, width + 3).to(device, dtype)[..., :width],
        "k": k,
        "v": v,
        "radii": torch.linspace(0.5, 3, heads).to(device, exact),
        "coefficients": torch.randn(heads, 4).to(device, exact),
        "table": torch.randn(3, heads, 16).to(device, exact),
    }


def results(function, inputs, up):
    """Return the output and every gradient."""
    inputs = {name: x.detach().requires_grad_(name != "radii") for name, x in inputs.items()}
    out = function(**inputs)
    out.backward(up.to(out))
    return {"out": out.detach()} | {name: x.grad for name, x in inputs.items() if x.grad is not None}


def check(lo, hi, keys=None, *, triton, parts=None, padded=False, function=attention, **shape):
    parts = structure(lo, hi, keys) if parts is None else parts
    device = device_for(triton is not False)
    inputs = make_inputs(len(lo), keys or len(lo), device=device, **shape)
    before = {name: x.double().cpu().clone() for name, x in inputs.items()}
    up = torch.randn(inputs["q"].shape).to(inputs["q"].dtype)
    plan = plan_attention(lo, hi, keys, **parts, device=device, padded=padded, triton=triton)
    got = results(lambda **x: function(plan=plan, **x), inputs, up)
    want = results(lambda **x: attention_reference(lo=lo, hi=hi, **parts, **x), before, up)
    for name, expected in want.items():
        found = got[name].double().cpu() if name in got else torch.zeros_like(expected)
        error = (found - expected).abs().max() / expected.abs().max().clamp(min=1)
        assert error < TOLERANCE[inputs["q"].dtype], name
    assert all(torch.equal(inputs[name].double().cpu(), before[name]) for name in inputs)
    return plan, got


RANGES = {
    "one token": packed(1),
    "tiles of 16": packed(3, 1, 12, 16, 5),
    "tiles of 32": packed(17, 9, 6, 32),
    "short and long": packed(5, 63, 64, 65, 2, 30),
    "equal": packed(12, 12, 12),
    "causal": packed(129, 7, causal=True),
    "window": packed(200, 3, window=20),
    "prefix": (torch.zeros(100, dtype=torch.int32), torch.arange(1, 101).clamp(min=70)),
    "resampler": (torch.tensor([0] * 4 + [70] * 4), torch.tensor([70] * 4 + [75] * 4), 75),
    "cache": (torch.tensor([0, 80, 160]), torch.tensor([3, 150, 161]), 240),
    "some see nothing": (torch.tensor([0, 0, 0, 4, 6, 6, 9]), torch.tensor([0, 3, 4, 4, 6, 9, 9]), 11),
    "all see nothing": (torch.tensor([0, 2]), torch.tensor([0, 2])),
}


@both_paths
@pytest.mark.parametrize("name", RANGES)
def test_output_and_gradients_match_the_reference(name, triton, deterministic):
    check(*RANGES[name], triton=triton)


@pytest.mark.parametrize("length", [127, 128, 129, 1025])
@pytest.mark.parametrize("causal", [False, True])
def test_long_samples_go_in_chunks(length, causal):
    check(*packed(length, 9, causal=causal), triton=False, heads=1, key_heads=1)


@both_paths
@pytest.mark.parametrize("bias", ["none", "distance", "relations"])
def test_one_bias_alone_on_unmasked_tiles(bias, triton, deterministic):
    lo, hi = packed(270)
    parts = {
        "none": {},
        "distance": {"coords": torch.randn(270, 3)},
        "relations": {"edges": torch.tensor([[0, 269, 70], [200, 1, 70]]), "relations": torch.tensor([15, 0, 3])},
    }[bias]
    _, got = check(lo, hi, triton=triton, parts=parts, heads=1, key_heads=1)
    assert ("coefficients" in got, "table" in got) == (bias == "distance", bias == "relations")


@both_paths
@pytest.mark.parametrize(("lengths", "axes"), [((128,), 4), ((64, 55, 9), 3)])
def test_frames_inside_a_sample_and_between_samples(lengths, axes, triton):
    parts = {"coords": torch.randn(128, 3), "frames": torch.tensor([0] * 64 + [2**31 - 1] * 50 + [-1] * 14)}
    parts["coords"][-1] = torch.nan
    plan = plan_attention(*packed(*lengths), **parts, device=device_for(triton), triton=triton)
    assert len(plan.layout.query_places) == axes
    parts["coords"][-1] = 0
    check(*packed(*lengths), triton=triton, parts=parts, heads=1, key_heads=1)


@both_paths
@pytest.mark.parametrize(
    "shape",
    [
        {"heads": 4, "key_heads": 2, "width": 24},
        {"heads": 3, "key_heads": 1, "width": 5},
        {"heads": 1, "key_heads": 1, "width": 80},
        {"heads": 1, "key_heads": 1, "width": 160, "dtype": torch.float16},
        {"width": 64, "dtype": torch.float16},
    ],
    ids=str,
)
def test_grouped_heads_awkward_widths_and_half_precision(shape, triton, deterministic):
    check(*packed(40, 66), triton=triton, **shape)


@both_paths
def test_an_edge_for_every_pair_in_a_padded_plan(triton, deterministic):
    lo, hi = packed(9, 30, 21, 4)
    check(lo, hi, triton=triton, parts=structure(lo, hi, edges_a_query=40), padded=True)


@both_paths
def test_edges_that_are_all_out_of_sight(triton):
    parts = {"edges": torch.tensor([[0], [329]]), "relations": torch.tensor([1])}
    _, got = check(*packed(325, 5), triton=triton, parts=parts, heads=1, key_heads=1)
    assert not got["table"].any()


def test_float64_and_autocast():
    check(*packed(40, 7, 600), triton=False, dtype=torch.float64)
    with torch.autocast("cpu", torch.bfloat16):
        _, got = check(*packed(40, 7, 100), triton=False, dtype=torch.bfloat16)
    assert (got["out"].dtype, got["table"].dtype) == (torch.bfloat16, torch.float32)


@pytest.mark.parametrize("ranges", [packed(190, 185, 9), packed(701), packed(900, window=300)])
def test_long_bfloat16_samples_multiply_in_bfloat16_where_the_cpu_can(ranges, monkeypatch, deterministic):
    bmm, dtypes = torch.bmm, set()
    monkeypatch.setattr(torch, "bmm", lambda a, b, **out: dtypes.add(a.dtype) or bmm(a, b, **out))
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": True})
    monkeypatch.setitem(TOLERANCE, torch.bfloat16, 3e-2)  # the scores and the weights are rounded too
    check(*ranges, triton=False, dtype=torch.bfloat16, key_heads=1)
    assert torch.bfloat16 in dtypes


def test_a_long_samples_chunks_have_one_shape():
    ((_, chunks),) = groups.read_schedule(plan_attention(*packed(1001), triton=False).layout.schedule)
    assert len(chunks) > 1 and len({chunk.bottom - chunk.top for chunk in chunks}) == 1


@st.composite
def any_ranges(draw):
    steps = st.sampled_from([0, 0, 0, 1, 1, 2, 9, 40])
    moves = torch.tensor(
        draw(st.lists(st.tuples(st.sampled_from([1, 1, 3, 30]), steps, steps), min_size=1, max_size=9))
    )
    lo, hi = moves[:, 1:].cumsum(0).repeat_interleave(moves[:, 0], 0).T
    hi = hi.maximum(lo)
    return lo, hi, int(hi[-1]) + draw(st.integers(1, 3))


@given(any_ranges(), st.booleans(), st.sampled_from([1, 30]))
def test_any_ranges_with_small_chunks(ranges, padded, edges_a_query):
    with pytest.MonkeyPatch.context() as patch:
        for name, value in {"CHUNK_ROWS": 4, "CHUNK_PAIRS": 64, "KEPT_KEYS": 9, "GROUP_COST": 300}.items():
            patch.setattr(groups, name, value)
        check(*ranges, triton=False, padded=padded, parts=structure(*ranges, edges_a_query), dtype=torch.float64)


@needs_triton
@settings(max_examples=12)
@given(any_ranges())
def test_any_ranges_in_tiles(ranges):
    check(*ranges, triton=True, heads=1, key_heads=1)


@both_paths
def test_no_queries(triton):
    device = device_for(triton)
    plan = plan_attention(torch.zeros(0).long(), torch.zeros(0).long(), 3, device=device, triton=triton)
    got = results(lambda **x: attention(plan=plan, **x), make_inputs(0, 3, device=device), torch.zeros(0, 2, 16))
    assert got["out"].shape == (0, 2, 16)
    assert not got["k"].any()


@both_paths
def test_expanded_gradients_and_strided_heads(triton):
    lo, hi = packed(5, 20)
    q = torch.randn(25, 16, 2, device=device_for(triton)).mT.requires_grad_()
    plan = plan_attention(lo, hi, device=q.device, triton=triton)
    got = torch.autograd.grad(attention(q, q, q, plan).sum(), q)
    want = torch.autograd.grad(attention_reference(q, q, q, lo.to(q.device), hi.to(q.device)).sum(), q)
    torch.testing.assert_close(got, want, rtol=1e-4, atol=1e-4)


@both_paths
def test_unseen_keys_may_hold_anything(triton):
    lo, hi, device = torch.tensor([0, 8]), torch.tensor([3, 10]), device_for(triton)
    inputs = make_inputs(2, 16, device=device)
    inputs["k"][3:8] = inputs["v"][3:8] = inputs["v"][10:] = torch.nan
    plan = plan_attention(lo, hi, 16, device=device, triton=triton)
    got = results(lambda **x: attention(plan=plan, **x), inputs, torch.ones(2, 2, 16))
    assert all(x.isfinite().all() for x in got.values())


def test_a_sample_is_the_same_alone_and_among_batch_mates_full_of_nan():
    inputs, coords, up = make_inputs(37, 37), torch.randn(37, 3), torch.randn(37, 2, 16)
    own = slice(12, 23)
    alone = inputs | {name: inputs[name][own].clone() for name in "qkv"}
    for x in (inputs["q"], inputs["k"], inputs["v"], up):
        x[:12] = x[23:] = torch.nan
    together = results(lambda **x: attention(plan=plan_attention(*packed(12, 11, 14), coords=coords), **x), inputs, up)
    want = results(lambda **x: attention(plan=plan_attention(*packed(11), coords=coords[own]), **x), alone, up[own])
    for name in ("out", "q", "k", "v"):
        torch.testing.assert_close(together[name][own], want[name])


def test_distances_are_exact_far_from_the_origin():
    check(*packed(40), triton=False, parts={"coords": torch.randn(40, 3) + 3000})


@both_paths
def test_a_plan_grows_in_step_with_its_sample(triton):
    def size(tokens):
        plan = plan_attention(*packed(tokens), coords=torch.randn(tokens, 3), triton=triton)
        return sum(x.nbytes for x in plan.layout)

    assert size(131_072) < 17 * size(8192) < 2**24


def test_molecules_make_few_groups():
    assert len(groups.read_schedule(plan_attention(*packed(*range(5, 61, 2))).layout.schedule)) <= 4


def test_short_samples_share_tiles_that_start_with_them():
    layout = plan_attention(*packed(40, 20, 40, 30, 30, 100), triton=True).layout
    assert layout.closed[0, :, :2].tolist() == [[0, 60], [60, 100], [100, 160]]
    assert layout.others[0, :, :4].tolist() == [[160, 224, 160, 260], [224, 260, 160, 260]]


@both_paths
def test_operator_registration(triton, deterministic):
    lo, hi = packed(5, 9)
    device = device_for(triton)
    layout = plan_attention(lo, hi, **structure(lo, hi), device=device, triton=triton).layout
    inputs = [x.requires_grad_(name != "radii") for name, x in make_inputs(14, 14, 1, 1, device=device).items()]
    outcome = torch.library.opcheck(torch.ops.polytoken.attention.default, (*inputs, list(layout), triton))
    assert set(outcome.values()) == {"SUCCESS"}


@both_paths
def test_padded_plans_compile_once_as_one_graph(triton):
    torch.compiler.reset()
    compiled = torch.compile(attention, fullgraph=True, dynamic=False, backend="aot_eager")
    with torch._dynamo.config.patch(error_on_recompile=True):
        plans = [
            check(*ranges, triton=triton, parts=structure(*ranges, edges_a_query=20), padded=True, function=compiled)[0]
            for ranges in (packed(20, 19, 9), packed(17, 21, 10))
        ]
    first, second = ([getattr(leaf, "shape", leaf) for leaf in tree_leaves(plan)] for plan in plans)
    assert first == second


def test_one_graph_serves_changing_batches():
    torch.compiler.reset()
    compiled = torch.compile(attention, fullgraph=True, backend="aot_eager")
    for lengths in ((8, 8), (30, 4, 100)):
        check(*packed(*lengths), triton=None, parts={}, function=compiled)


@given(st.integers(0, 10**7))
def test_buckets_waste_at_most_a_quarter(n):
    assert n <= bucket(n) <= max(n + 16, 1.25 * n)
    assert bucket(bucket(n)) == bucket(n)


@pytest.mark.parametrize(
    ("ranges", "padded", "expected"),
    [
        (packed(200, 300), False, ([0, 200, 500], 300, False)),
        (packed(200, 300, causal=True), False, ([0, 200, 500], 300, True)),
        (packed(200, 200, causal=True), True, ([0, 200, 400], 200, True)),
        (packed(200, 300), True, None),
        (packed(20, 30), False, None),
        (packed(300, window=9), False, None),
        ((torch.zeros(200).long(), torch.arange(1, 201).clamp(min=9)), False, None),
    ],
)
def test_which_batches_go_to_pytorchs_own_kernels_on_a_gpu(ranges, padded, expected, monkeypatch):
    monkeypatch.setattr(planning, "uses_triton", lambda device: True)
    plain = plan_attention(*ranges, padded=padded).plain
    assert (plain and (plain.offsets.tolist(), *plain[1:])) == expected


def test_equal_lengths_without_bias_go_to_pytorchs_own_kernel_on_a_cpu():
    assert plan_attention(*packed(48, 48)).plain.longest == 48
    assert plan_attention(*packed(48, 47)).plain is None


@pytest.mark.parametrize("causal", [False, True])
def test_equal_plain_samples_through_pytorchs_kernel(causal):
    def through_pytorch(plan, **inputs):
        return attention(plan=plan._replace(plain=planning.Plain(torch.tensor([0, 9, 18]), 9, causal)), **inputs)

    ranges = packed(9, 9, causal=causal)
    check(*ranges, triton=False, parts={}, function=through_pytorch, heads=4, dtype=torch.bfloat16)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"lo": torch.tensor([1, 0, 0])}, "query 1 .* never decrease"),
        ({"hi": torch.tensor([3, 3, 2])}, "query 2 .* never decrease"),
        ({"hi": torch.tensor([3, 3, 4])}, "leaves the 3 keys"),
        ({"lo": torch.tensor([-1, 0, 0])}, "leaves the 3 keys"),
        ({"lo": torch.tensor([2, 2, 2]), "hi": torch.tensor([1, 3, 3])}, "ends before it starts"),
        ({"lo": torch.zeros(3)}, "lo must hold integers"),
        ({"lo": [0, 0, 0]}, "lo must be a CPU tensor"),
        ({"hi": torch.tensor([3])}, r"hi must have shape \[3\]"),
        ({"keys": -1}, "keys must be a count"),
        ({"coords": torch.zeros(3, 2)}, r"shape \[3, 3\]"),
        ({"coords": torch.full((3, 3), torch.nan)}, "query 0 are not finite"),
        ({"coords": torch.zeros(3, 3), "keys": 4}, "key coords must have shape"),
        ({"key_coords": torch.zeros(3, 3)}, "need coords"),
        ({"edges": torch.tensor([[0], [1]])}, "relations must be"),
        ({"edges": torch.tensor([[0], [3]]), "relations": torch.tensor([0])}, "keys in edges"),
        ({"edges": torch.tensor([[-1], [0]]), "relations": torch.tensor([0])}, "queries in edges"),
        ({"edges": torch.tensor([[0], [1]]), "relations": torch.tensor([16])}, "relations must lie"),
    ],
)
def test_bad_plans_are_refused(change, message):
    with pytest.raises(ValueError, match=message):
        plan_attention(**dict(zip(("lo", "hi"), packed(3), strict=True)) | change)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"q": torch.zeros(31, 2, 16)}, "the plan is for 30 queries"),
        ({"q": torch.zeros(30, 3, 16)}, "Hkv dividing H"),
        ({"q": torch.zeros(30, 2, 16, device="meta")}, "the plan is on cpu"),
        ({"radii": None}, "needs radii"),
        ({"table": torch.zeros(2, 2, 16)}, "3 or more"),
    ],
)
def test_bad_inputs_are_refused(change, message):
    lo, hi = packed(30)
    with pytest.raises(ValueError, match=message):
        attention(plan=plan_attention(lo, hi, **structure(lo, hi)), **make_inputs(30, 30) | change)


def test_backend_says_why():
    assert backend("cpu") == "pytorch (the Triton kernels need a CUDA device, not cpu)"


@pytest.mark.gpu
@pytest.mark.parametrize("width", [32, 64, 128])
@pytest.mark.parametrize("name", ["tiles of 16", "tiles of 32", "short and long", "causal", "window", "cache"])
def test_bfloat16_on_a_device_is_right_and_repeats_exactly(name, width):
    runs = []
    for _ in range(2):
        torch.manual_seed(0)
        runs.append(check(*RANGES[name], triton=True, heads=4, width=width, dtype=torch.bfloat16)[1])
    torch.testing.assert_close(*runs, rtol=0, atol=0)


@pytest.mark.gpu
@pytest.mark.parametrize("lengths", [(256, 256), (129, 1025)])
@pytest.mark.parametrize("causal", [False, True])
def test_plain_batches_on_a_device_use_pytorchs_kernels(lengths, causal):
    plan, _ = check(*packed(*lengths, causal=causal), triton=None, parts={}, heads=4, width=64, dtype=torch.bfloat16)
    assert plan.plain is not None


@pytest.mark.gpu
def test_one_sample_of_131072_points_trains_in_linear_memory():
    tokens = 131_072
    torch.cuda.reset_peak_memory_stats()
    plan = plan_attention(*packed(tokens), coords=torch.randn(tokens, 3), device="cuda")
    inputs = make_inputs(tokens, tokens, width=64, dtype=torch.bfloat16, device="cuda")
    got = results(lambda **x: attention(plan=plan, **x), inputs, torch.randn(tokens, 2, 64))
    assert all(x.isfinite().all() for x in got.values())
    assert torch.cuda.max_memory_allocated() < 2**30
