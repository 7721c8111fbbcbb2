"""Triton kernels of `attention`. Scores are in base 2, and no bias ever reaches device memory.

A program owns one head of up to BLOCK rows of one tile, and walks over the other side's tokens that they meet. BLOCK
is the plan's tile size unless wide heads would overflow shared memory. Each gradient is summed by one program, or
left as a partial sum a program, so there are no float atomics.
"""

import torch
import triton
import triton.language as tl

from polytoken.kernels import reference

LOG2E = tl.constexpr(1.4426950408889634)
KINDS = tl.constexpr(reference.KINDS)
POWERS = tl.constexpr(reference.POWERS)
# These change with every batch, so their values must not select a compiled variant.
_kernel = triton.jit(do_not_specialize=["own_count", "other_count"], do_not_specialize_on_alignment=["TILES", "SLOTS"])


@triton.jit
def _begin(TILES, H: tl.constexpr, TILE: tl.constexpr, BLOCK: tl.constexpr):
    """Return this program's head, its rows and which of them exist, and its tile."""
    # Heads vary fastest: they share the masks and coordinates in the cache.
    head, block = tl.program_id(0) % H, tl.program_id(0) // H
    at = TILES + block // (TILE // BLOCK) * 7
    inner = block % (TILE // BLOCK) * BLOCK + tl.arange(0, BLOCK)
    own = tl.load(at) + inner
    tile = (tl.load(at + 2), tl.load(at + 3), tl.load(at + 4), tl.load(at + 5), tl.load(at + 6), inner)
    return head.to(tl.int64), own, own < tl.load(at + 1), tile


@triton.jit
def _load(BASE, token, real, stride, K: tl.constexpr, WIDTH: tl.constexpr):
    column = tl.arange(0, WIDTH)[None, :]
    inside = real[:, None]
    if K < WIDTH:
        inside = inside & (column < K)
    return tl.load(BASE + token.to(tl.int64)[:, None] * stride + column, inside, 0.0)


@triton.jit
def _store(BASE, token, real, head, value, H: tl.constexpr, K: tl.constexpr, WIDTH: tl.constexpr):
    column = tl.arange(0, WIDTH)[None, :]
    at = BASE + (token.to(tl.int64)[:, None] * H + head) * K + column
    tl.store(at, value.to(BASE.dtype.element_ty), real[:, None] & (column < K))


@triton.jit
def _dot(a, b, total):
    # Only float32 heeds the precision; the default would round it to 10 bits.
    return tl.dot(a.to(b.dtype), b, total, input_precision="ieee")


@triton.jit
def _field(TOKENS, field: tl.constexpr, count, token, real):
    """Read one row of a [fields, count] array."""
    return tl.load(TOKENS + field * count.to(tl.int64) + token, real, 0)


@triton.jit
def _place(PLACES, count, token, real, inverse_radius, AXES: tl.constexpr):
    x = _field(PLACES, 0, count, token, real) * inverse_radius
    y = _field(PLACES, 1, count, token, real) * inverse_radius
    z = _field(PLACES, 2, count, token, real) * inverse_radius
    # Scaled, the axis of frames could round differently on the two sides.
    return x, y, z, _field(PLACES, 3, count, token, real) if AXES == 4 else z


@triton.jit
def _rows(OWN, OWN_PLACES, RADII, COEFFICIENTS, own_count, own, real, head, AXES: tl.constexpr):
    """Return what scoring needs of the program's own rows: their ranges, and their part of the distance bias."""
    ranges = (_field(OWN, 0, own_count, own, real), _field(OWN, 1, own_count, own, real))
    if AXES > 0:
        inverse_radius = 1.0 / tl.load(RADII + head)
        x, y, z, w = _place(OWN_PLACES, own_count, own, real, inverse_radius, AXES)
        at = COEFFICIENTS + head * POWERS
        c1, c2, c3, c4 = tl.load(at) * LOG2E, tl.load(at + 1) * LOG2E, tl.load(at + 2) * LOG2E, tl.load(at + 3) * LOG2E
        return ranges, (x, y, z, w, inverse_radius, c1, c2, c3, c4)
    else:
        return ranges, ranges


@triton.jit
def _bias_by_place(
    scores, tile, ranges, geometry, start, OTHER_PLACES, other_count, AXES: tl.constexpr, BLOCK: tl.constexpr
):
    """Add the distance bias and hide what lies out of range. Return the scores and u."""
    other = start + tl.arange(0, BLOCK)
    u = scores
    if AXES > 0:
        own_x, own_y, own_z, own_w, inverse_radius, c1, c2, c3, c4 = geometry
        x, y, z, w = _place(OTHER_PLACES, other_count, other, other < tile[1], inverse_radius, AXES)
        dx, dy, dz = own_x[:, None] - x[None, :], own_y[:, None] - y[None, :], own_z[:, None] - z[None, :]
        square = dz * dz + (dy * dy + (dx * dx + 1.0))
        if AXES == 4:
            dw = own_w[:, None] - w[None, :]
            square += dw * dw
        u = tl.rsqrt(square)
        scores += u * (c1 + u * (c2 + u * (c3 + u * c4)))
    # Scores that passed through the branch would hide from the compiler that the two products are chained.
    hidden = tl.zeros([BLOCK, BLOCK], tl.float32)
    if (start < tile[2]) | (start + BLOCK > tile[3]):
        seen = (other[None, :] >= ranges[0][:, None]) & (other[None, :] < ranges[1][:, None])
        hidden = tl.where(seen, 0.0, -float("inf"))
    return scores + hidden, u


@triton.jit
def _find_mask(SLOTS, PRESENT, tile, start, TILE: tl.constexpr):
    """Return the slot of the mask of this visit, and the kinds in it: none if it has no mask."""
    slot = tl.load(SLOTS + tile[4] + (start - tile[0]) // TILE)
    return slot, tl.load(PRESENT + slot, slot >= 0, 0)


@triton.jit
def _load_mask(MASKS, slot, tile, start, TILE: tl.constexpr, BLOCK: tl.constexpr, BY_KEY: tl.constexpr):
    other = tl.arange(0, BLOCK)[None, :]
    if BLOCK < TILE:
        other += (start - tile[0]) % TILE // BLOCK * BLOCK
    at = other * TILE + tile[5][:, None] if BY_KEY else tile[5][:, None] * TILE + other
    return tl.load(MASKS + slot.to(tl.int64) * (TILE * TILE) + at).to(tl.int32)


@triton.jit
def _bias_by_kind(
    MASKS, slot, present, tile, start, TABLE, domain, domains, head, scale,
    H: tl.constexpr, TILE: tl.constexpr, BLOCK: tl.constexpr, BY_KEY: tl.constexpr,
):  # fmt: skip
    """Return the relation bias over `scale`, for the product of q and k to start from.

    Added after the product, it makes the compiler hold the scores in two layouts and exponentiate both.
    """
    bias = tl.zeros([BLOCK, BLOCK], tl.float32)
    if present != 0:
        mask = _load_mask(MASKS, slot, tile, start, TILE, BLOCK, BY_KEY)
        at = TABLE + (domain * H + head) * KINDS
        # Each kind that is present costs two instructions a pair, and nothing is gathered by pair.
        for kind in range(KINDS):
            if (present >> kind) & 1 != 0:
                value = tl.load(at + kind, domain < domains, 0.0) * (1.0 / scale)
                spread = value[None, :] if BY_KEY else value[:, None]
                bias = tl.where(mask & (1 << kind) != 0, bias + spread, bias)
    return bias


@_kernel
def _forward(
    OUT, LSE,
    Q, KEY, VALUE, q_stride, q_head, k_stride, k_head, v_stride, v_head,
    TILES, OWN, OTHER, OWN_PLACES, OTHER_PLACES, SLOTS, MASKS, PRESENT, own_count, other_count,
    RADII, COEFFICIENTS, TABLE, domains, scale,
    H: tl.constexpr, GROUP: tl.constexpr, K: tl.constexpr, WIDTH: tl.constexpr,
    AXES: tl.constexpr, TILE: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    head, own, real, tile = _begin(TILES, H, TILE, BLOCK)
    ranges, geometry = _rows(OWN, OWN_PLACES, RADII, COEFFICIENTS, own_count, own, real, head, AXES)
    domain = _field(OWN, 2, own_count, own, real)
    q = _load(Q + head * q_head, own, real, q_stride, K, WIDTH)
    peak = tl.full([BLOCK], -1e30, tl.float32)  # finite, so that a row with nothing seen yet gives no NaN
    total = tl.zeros([BLOCK], tl.float32)
    out = tl.zeros([BLOCK, WIDTH], tl.float32)
    for start in range(tile[0], tile[1], BLOCK):
        other = start + tl.arange(0, BLOCK)
        k = _load(KEY + head // GROUP * k_head, other, other < tile[1], k_stride, K, WIDTH)
        v = _load(VALUE + head // GROUP * v_head, other, other < tile[1], v_stride, K, WIDTH)
        scores = tl.zeros([BLOCK, BLOCK], tl.float32)
        if TABLE is not None:
            slot, present = _find_mask(SLOTS, PRESENT, tile, start, TILE)
            scores = _bias_by_kind(
                MASKS, slot, present, tile, start, TABLE, domain, domains, head, scale, H, TILE, BLOCK, False
            )
        scores = _dot(q, tl.trans(k), scores) * (scale * LOG2E)
        scores, _ = _bias_by_place(scores, tile, ranges, geometry, start, OTHER_PLACES, other_count, AXES, BLOCK)
        new_peak = tl.maximum(peak, tl.max(scores, 1))
        weights, fade = tl.exp2(scores - new_peak[:, None]), tl.exp2(peak - new_peak)
        total = total * fade + tl.sum(weights, 1)
        out = _dot(weights, v, out * fade[:, None])
        peak = new_peak
    total = tl.where(total == 0, 1.0, total)
    _store(OUT, own, real, head, out * (1.0 / total)[:, None], H, K, WIDTH)
    tl.store(LSE + head * own_count + own, peak + tl.log2(total), real)


@_kernel
def _backward_queries(
    D_OUT, OUT, LSE, DELTA, DQ, DK, DV, D_COEFFICIENTS, D_TABLE, up_stride, up_head,
    Q, KEY, VALUE, q_stride, q_head, k_stride, k_head, v_stride, v_head,
    TILES, OWN, OTHER, OWN_PLACES, OTHER_PLACES, SLOTS, MASKS, PRESENT, own_count, other_count,
    RADII, COEFFICIENTS, TABLE, domains, scale,
    H: tl.constexpr, GROUP: tl.constexpr, K: tl.constexpr, WIDTH: tl.constexpr,
    AXES: tl.constexpr, TILE: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    """Find dq and the biases' gradients; and, given DK, those of keys that no other tile sees."""
    head, own, real, tile = _begin(TILES, H, TILE, BLOCK)
    if DK is not None:  # noqa: SIM102 (one test is made when compiling, the other when running)
        if tile[1] == 0:
            return
    ranges, geometry = _rows(OWN, OWN_PLACES, RADII, COEFFICIENTS, own_count, own, real, head, AXES)
    domain = _field(OWN, 2, own_count, own, real)
    q = _load(Q + head * q_head, own, real, q_stride, K, WIDTH)
    up = _load(D_OUT + head * up_head, own, real, up_stride, K, WIDTH)
    delta = tl.sum(up.to(tl.float32) * _load(OUT + head * K, own, real, H * K, K, WIDTH).to(tl.float32), 1)
    if DK is None:
        tl.store(DELTA + head * own_count + own, delta, real)
    lse = tl.load(LSE + head * own_count + own, real, float("inf"))
    dq = tl.zeros([BLOCK, WIDTH], tl.float32)
    d1, d2 = tl.zeros([BLOCK], tl.float32), tl.zeros([BLOCK], tl.float32)
    d3, d4 = tl.zeros([BLOCK], tl.float32), tl.zeros([BLOCK], tl.float32)
    kinds = tl.arange(0, KINDS)
    by_kind = tl.zeros([BLOCK, KINDS], tl.float32)
    for visit in range(tl.cdiv(tile[1] - tile[0], BLOCK) if DK is None else 1):
        start = tile[0] + visit * BLOCK
        other = start + tl.arange(0, BLOCK)
        k = _load(KEY + head // GROUP * k_head, other, other < tile[1], k_stride, K, WIDTH)
        v = _load(VALUE + head // GROUP * v_head, other, other < tile[1], v_stride, K, WIDTH)
        scores = tl.zeros([BLOCK, BLOCK], tl.float32)
        if TABLE is not None:
            slot, present = _find_mask(SLOTS, PRESENT, tile, start, TILE)
            scores = _bias_by_kind(
                MASKS, slot, present, tile, start, TABLE, domain, domains, head, scale, H, TILE, BLOCK, False
            )
        scores = _dot(q, tl.trans(k), scores) * (scale * LOG2E) - lse[:, None]
        scores, u = _bias_by_place(scores, tile, ranges, geometry, start, OTHER_PLACES, other_count, AXES, BLOCK)
        weights = tl.exp2(scores)
        if DK is not None:
            dv = _dot(tl.trans(weights.to(up.dtype)), up, tl.zeros([BLOCK, WIDTH], tl.float32))
            _store(DV, other, other < tile[1], head, dv, H, K, WIDTH)
        d_scores = weights * (_dot(up, tl.trans(v), tl.zeros([BLOCK, BLOCK], tl.float32)) - delta[:, None])
        if COEFFICIENTS is not None:
            term = d_scores * u
            d1 += tl.sum(term, 1)
            term *= u
            d2 += tl.sum(term, 1)
            term *= u
            d3 += tl.sum(term, 1)
            d4 += tl.sum(term * u, 1)
        if TABLE is not None:  # noqa: SIM102
            if present != 0:
                mask = _load_mask(MASKS, slot, tile, start, TILE, BLOCK, False)
                for kind in range(KINDS):
                    if (present >> kind) & 1 != 0:
                        part = tl.sum(tl.where(mask & (1 << kind) != 0, d_scores, 0.0), 1)
                        by_kind += tl.where(kinds[None, :] == kind, part[:, None], 0.0)
        if DK is not None:
            dk = _dot(tl.trans(d_scores.to(q.dtype)), q, tl.zeros([BLOCK, WIDTH], tl.float32))
            _store(DK, other, other < tile[1], head, dk * scale, H, K, WIDTH)
        dq = _dot(d_scores, k, dq)
    _store(DQ, own, real, head, dq * scale, H, K, WIDTH)
    program = tl.program_id(0).to(tl.int64)
    if COEFFICIENTS is not None:
        tl.store(D_COEFFICIENTS + program * POWERS, tl.sum(d1))
        tl.store(D_COEFFICIENTS + program * POWERS + 1, tl.sum(d2))
        tl.store(D_COEFFICIENTS + program * POWERS + 2, tl.sum(d3))
        tl.store(D_COEFFICIENTS + program * POWERS + 3, tl.sum(d4))
    if TABLE is not None:
        for row in range(domains):
            of_row = tl.sum(tl.where(domain[:, None] == row, by_kind, 0.0), 0)
            tl.store(D_TABLE + (program * domains + row) * KINDS + kinds, of_row)


@_kernel
def _backward_keys(
    D_OUT, LSE, DELTA, DK, DV, up_stride, up_head,
    Q, KEY, VALUE, q_stride, q_head, k_stride, k_head, v_stride, v_head,
    TILES, OWN, OTHER, OWN_PLACES, OTHER_PLACES, SLOTS, MASKS, PRESENT, own_count, other_count,
    RADII, COEFFICIENTS, TABLE, domains, scale,
    H: tl.constexpr, GROUP: tl.constexpr, K: tl.constexpr, WIDTH: tl.constexpr,
    AXES: tl.constexpr, TILE: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    """Find dk and dv, a query head at a time. Scores are keys by queries here."""
    head, own, real, tile = _begin(TILES, H, TILE, BLOCK)
    ranges, geometry = _rows(OWN, OWN_PLACES, RADII, COEFFICIENTS, own_count, own, real, head, AXES)
    k = _load(KEY + head // GROUP * k_head, own, real, k_stride, K, WIDTH)
    v = _load(VALUE + head // GROUP * v_head, own, real, v_stride, K, WIDTH)
    dk, dv = tl.zeros([BLOCK, WIDTH], tl.float32), tl.zeros([BLOCK, WIDTH], tl.float32)
    for start in range(tile[0], tile[1], BLOCK):
        other = start + tl.arange(0, BLOCK)
        q = _load(Q + head * q_head, other, other < tile[1], q_stride, K, WIDTH)
        up = _load(D_OUT + head * up_head, other, other < tile[1], up_stride, K, WIDTH)
        lse = tl.load(LSE + head * other_count + other, other < tile[1], 0.0)
        delta = tl.load(DELTA + head * other_count + other, other < tile[1], 0.0)
        scores = tl.zeros([BLOCK, BLOCK], tl.float32)
        if TABLE is not None:
            slot, present = _find_mask(SLOTS, PRESENT, tile, start, TILE)
            domain = _field(OTHER, 2, other_count, other, other < tile[1])
            scores = _bias_by_kind(
                MASKS, slot, present, tile, start, TABLE, domain, domains, head, scale, H, TILE, BLOCK, True
            )
        scores = _dot(k, tl.trans(q), scores) * (scale * LOG2E) - lse[None, :]
        scores, _ = _bias_by_place(scores, tile, ranges, geometry, start, OTHER_PLACES, other_count, AXES, BLOCK)
        weights = tl.exp2(scores)
        dv = _dot(weights, up, dv)
        d_scores = weights * (_dot(v, tl.trans(up), tl.zeros([BLOCK, BLOCK], tl.float32)) - delta[None, :])
        dk = _dot(d_scores, q, dk)
    _store(DK, own, real, head, dk * scale, H, K, WIDTH)
    _store(DV, own, real, head, dv, H, K, WIDTH)


@triton.jit(do_not_specialize=["edges", "queries"])
def _fill_masks(
    WORDS, PRESENT, SLOTS, RANGES, EDGE_QUERIES, EDGE_KEYS, EDGE_KINDS, QUERY_ADDRESSES, KEY_ADDRESSES, edges, queries,
    TILE: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    edge = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    real = edge < edges
    i, j = tl.load(EDGE_QUERIES + edge, real, 0).to(tl.int64), tl.load(EDGE_KEYS + edge, real, 0).to(tl.int64)
    kind = tl.load(EDGE_KINDS + edge, real, 0).to(tl.int32)
    seen = real & (j >= _field(RANGES, 0, queries, i, real)) & (j < _field(RANGES, 1, queries, i, real))
    slot = tl.load(SLOTS + (tl.load(QUERY_ADDRESSES + 2 * i) + tl.load(KEY_ADDRESSES + 2 * j)), seen, 0).to(tl.int64)
    pair = tl.load(QUERY_ADDRESSES + 2 * i + 1) * TILE + tl.load(KEY_ADDRESSES + 2 * j + 1)
    # Atomics take 32-bit words, which hold two masks. OR gives the same result in any order.
    tl.atomic_or(WORDS + slot * (TILE * TILE // 2) + pair // 2, 1 << (kind + pair % 2 * KINDS), seen, sem="relaxed")
    tl.atomic_or(PRESENT + slot, 1 << kind, seen, sem="relaxed")


def fill_masks(layout, queries, keys, kinds, query_addresses, key_addresses):
    """Set each visible edge's bit in the layout's zeroed masks."""
    block = 512
    with torch.cuda.device_of(kinds):
        _fill_masks[(triton.cdiv(len(kinds), block),)](
            layout.masks.view(torch.int32), layout.present, layout.slots, layout.queries,
            queries, keys, kinds, query_addresses, key_addresses, len(kinds), layout.queries.shape[1],
            TILE=layout.masks.shape[1], BLOCK=block,
        )  # fmt: skip


class _Launcher:
    """The arguments that the three kernels share."""

    def __init__(self, q, k, v, radii, coefficients, table, layout):
        self.layout, self.tensors = layout, [_adjacent(x) for x in (q, k, v)]
        table = table if len(layout.masks) else None
        self.parameters = [None if x is None else x.float().contiguous() for x in (radii, coefficients, table)]
        _, self.heads, head_width = q.shape
        width, tile = max(16, triton.next_power_of_2(head_width)), layout.masks.shape[1]
        self.block, self.options = _fit(tile, width, q.element_size())
        self.parts = tile // self.block
        self.constants = {"H": self.heads, "GROUP": self.heads // k.shape[1], "K": head_width, "WIDTH": width}
        self.constants |= {"AXES": 0 if radii is None else len(layout.query_places), "TILE": tile, "BLOCK": self.block}

    def __call__(self, kernel, tiles, side, *arguments, **options):
        """Run over the query tiles (side 0) or the key tiles (side 1) of `tiles`."""
        if not tiles.shape[1]:
            return
        layout, (q, k, v), (_, coefficients, table) = self.layout, self.tensors, self.parameters
        order = -1 if side else 1
        tokens = (layout.queries, layout.keys)[::order]
        places = (None, None) if coefficients is None else (layout.query_places, layout.key_places)[::order]
        masks = (None, None, None) if table is None else (layout.slots[side], layout.masks, layout.present)
        with torch.cuda.device_of(q):
            kernel[(tiles.shape[1] * self.parts * self.heads,)](
                *arguments, q, k, v, *q.stride()[:2], *k.stride()[:2], *v.stride()[:2],
                tiles[side], *tokens, *places, *masks, tokens[0].shape[1], tokens[1].shape[1],
                *self.parameters, 0 if table is None else len(table), q.shape[2] ** -0.5,
                **self.constants, **(self.options | options),
            )  # fmt: skip


def _adjacent(x):
    return x if x.stride(2) == 1 else x.contiguous()


def _fit(tile, width, item_size):
    """Return a block size and launch options with few spills, within the 99 KB of shared memory of small cards."""
    if item_size == 4:  # float32 products run without tensor cores and need far more registers
        return min(tile, 32 if width <= 64 else 16), {"num_warps": 4, "num_stages": 2}
    block = min(tile, 64 if width <= 128 else 32)
    return block, {"num_warps": 4 if block * width >= 4096 else block // 16, "num_stages": 2}


def forward(q, k, v, radii, coefficients, table, layout):
    launch = _Launcher(q, k, v, radii, coefficients, table, layout)
    out, lse = q.new_empty(q.shape), q.new_empty(q.shape[1], len(q), dtype=torch.float32)
    for tiles in (layout.closed, layout.others):
        launch(_forward, tiles, 0, out, lse)
    return out, lse


def backward(d_out, out, lse, q, k, v, radii, coefficients, table, layout):
    launch = _Launcher(q, k, v, radii, coefficients, table, layout)
    # Left to itself, ptxas sometimes settles for 32 registers on sm_80 and spills the rest.
    launch.options["maxnreg"] = 255
    d_out, heads = _adjacent(d_out.to(q.dtype)), q.shape[1]
    strides = d_out.stride()[:2]
    dq, delta = q.new_empty(q.shape), torch.empty_like(lse)
    dk, dv = (k.new_empty(len(k), *q.shape[1:]) for _ in range(2))
    blocks = [tiles.shape[1] * launch.parts for tiles in (layout.closed, layout.others)]
    shapes = (reference.POWERS,), (0 if table is None else len(table), reference.KINDS)
    partials = [
        None if parameter is None else lse.new_zeros(sum(blocks), heads, *shape)
        for parameter, shape in zip(launch.parameters[1:], shapes, strict=True)
    ]
    for tiles, first in ((layout.closed, 0), (layout.others, blocks[0])):
        sums = [None if partial is None else partial[first:] for partial in partials]
        if tiles is layout.closed and launch.parts == 1:
            launch(_backward_queries, tiles, 0, d_out, out, lse, None, dq, dk, dv, *sums, *strides, num_stages=1)
        else:
            launch(_backward_queries, tiles, 0, d_out, out, lse, delta, dq, None, None, *sums, *strides)
            launch(_backward_keys, tiles, 1, d_out, lse, delta, dk, dv, *strides)

    if k.shape[1] != heads:
        dk, dv = (x.unflatten(1, (k.shape[1], -1)).sum(2, dtype=k.dtype) for x in (dk, dv))
    gradients = [dq, dk, dv]
    if coefficients is not None:
        gradients.append(partials[0].sum(0).to(coefficients.dtype))
    if table is not None:
        d_table = lse.new_zeros(table.shape) if partials[1] is None else partials[1].sum(0).transpose(0, 1)
        gradients.append(d_table.contiguous().to(table.dtype))
    return gradients
