"""Attention in PyTorch calls, a chunk at a time, for every device that Triton does not serve.

Scores are [H * B, rows, columns] and in base 2, since exp2 is several times faster than exp on a CPU. Weights are
left unnormalised: dividing the narrow output, or its gradient, by each row's total is cheaper. Only the
matrix products may run in bfloat16; the bias, the softmax and every sum over chunks are in float32 or better.
"""

import math

import torch
from torch import Tensor

from polytoken.kernels.groups import Chunk, Group, Groups, hidden_pairs, pair_count, read_schedule, squared_distances
from polytoken.kernels.reference import KINDS, POWERS

LOG2E = math.log2(math.e)
BFLOAT16_PAIRS = 1 << 15  # fewer pairs of one shape do not repay the kernels that oneDNN builds for it


def new_saved(q: Tensor, layout: Groups) -> Tensor:
    """Room for each slot's peak score and inverse total, and then for the kept weights."""
    size = q.shape[1] * (2 * layout.real.shape[0] + layout.hidden.shape[0])
    return q.new_empty(size, dtype=torch.promote_types(q.dtype, torch.float32))


class _Side:
    """Moves the queries or the keys between [T, H, K] and each group's [H * B, length, K], in one copy each way."""

    def __init__(self, tokens: Tensor, slots: Tensor, heads: int, stored_heads: int, dtype: torch.dtype) -> None:
        self.slots, self.heads, self.stored_heads, self.dtype = slots, heads, stored_heads, dtype
        self.head = torch.arange(heads, device=tokens.device)
        self.rows = torch.add(self.head[:, None] // (heads // stored_heads), tokens, alpha=stored_heads)

    def flatten(self, *tensors: Tensor) -> list[Tensor]:
        return [x.to(self.dtype).contiguous().flatten(0, 1) for x in tensors]

    def gather(self, flat: list[Tensor], first: int, samples: int, length: int) -> list[Tensor]:
        rows = self.rows[:, first : first + samples * length].flatten()
        return [x.index_select(0, rows).view(-1, length, x.shape[1]) for x in flat]

    def new_result(self, width: int, slots: int) -> Tensor:
        result = self.head.new_empty(self.heads * slots + 1, width, dtype=self.dtype)
        result[-1] = 0
        return result

    def part(self, result: Tensor, first: int, samples: int, length: int) -> Tensor:
        return result[self.heads * first : self.heads * (first + samples * length)].view(-1, length, result.shape[1])

    def by_token(self, dtype: torch.dtype, *results: Tensor) -> list[Tensor]:
        """Heads that were read from one stored head add up."""
        first, rank, size = self.slots[:, :, None]
        rows = torch.addcmul(torch.add(rank, first, alpha=self.heads), size, self.head).view(-1)
        shape = (self.stored_heads, self.heads // self.stored_heads)
        found = []
        for result in results:
            # Filled in place, because autograd forbids changing an output that is a view.
            x = result.new_empty(len(first), self.heads, result.shape[1])
            torch.index_select(result, 0, rows, out=x.flatten(0, 1))
            found.append((x.unflatten(1, shape).sum(2) if shape[1] > 1 else x).to(dtype))
        return found


class _Pass:
    """What the forward and the backward pass share."""

    def __init__(
        self,
        q: Tensor,
        k: Tensor,
        radii: Tensor | None,
        coefficients: Tensor | None,
        table: Tensor | None,
        layout: Groups,
        saved: Tensor,
    ) -> None:
        self.layout, self.saved = layout, saved
        self.heads, self.width = q.shape[1:]
        self.scale = self.width**-0.5
        self.schedule = read_schedule(layout.schedule)
        last = self.schedule[-1][0] if self.schedule else Group(0, 0, 0, 0, 0)
        self.query_slots = last.query_slot + last.samples * last.queries
        self.key_slots = last.key_slot + last.samples * last.keys
        self.queries = _Side(layout.query_tokens, layout.query_slots, self.heads, self.heads, saved.dtype)
        self.keys = _Side(layout.key_tokens, layout.key_slots, self.heads, k.shape[1], saved.dtype)
        self.largest = max((pair_count(g, c) for g, chunks in self.schedule for c in chunks), default=0)
        self.scratches: dict[str, Tensor] = {}
        self.has_bfloat16 = q.dtype == torch.bfloat16 and q.is_cpu and torch.cpu.get_capabilities().get("avx512_bf16")
        self.coefficients = self.biases = None
        if radii is not None and coefficients is not None:
            self.inverse_squares = radii.to(saved.dtype)[:, None] ** -2
            self.coefficients = (coefficients.to(saved.dtype) * LOG2E).split(1, 1)
        if table is not None:
            self.biases = table.to(saved.dtype).transpose(0, 1).flatten(1).index_select(1, layout.rows) * LOG2E

    def operands(self, group: Group, chunks: list[Chunk], *tensors: Tensor) -> list[Tensor]:
        """Return the tensors in the precision of the group's matrix products."""
        if self.has_bfloat16:
            shapes = {(chunk.bottom - chunk.top, chunk.right - chunk.left) for chunk in chunks}
            if sum(pair_count(group, chunk) for chunk in chunks) >= BFLOAT16_PAIRS * len(shapes):
                return [x.bfloat16() for x in tensors]
        return list(tensors)

    def scratch(self, name: str, pairs: int, dtype: torch.dtype | None = None) -> Tensor:
        """Return [H, pairs] of a buffer that all chunks reuse, which spares each the page faults of a new one."""
        if name not in self.scratches:
            self.scratches[name] = self.saved.new_empty(self.heads * self.largest, dtype=dtype)
        return self.scratches[name][: self.heads * pairs].view(self.heads, pairs)

    def narrow(self, like: Tensor, dtype: torch.dtype) -> Tensor:
        """Return room for a chunk's pairs on their way into or out of a bfloat16 product."""
        return self.scratch("narrow", like.numel() // self.heads, dtype).view(like.shape)

    def rounded(self, pairs: Tensor, dtype: torch.dtype) -> Tensor:
        """Return a chunk's pairs in `dtype`, valid until the next call of this or of `dots`."""
        return pairs if pairs.dtype == dtype else self.narrow(pairs, dtype).copy_(pairs)

    def dots(self, into: Tensor, a: Tensor, b: Tensor) -> Tensor:
        """Fill a chunk's pairs with a @ b.mT."""
        found = into if into.dtype == a.dtype else self.narrow(into, a.dtype)
        return into.copy_(torch.bmm(a, b.mT, out=found))

    def statistics(self, group: Group) -> tuple[Tensor, ...]:
        """Return the group's peak scores and inverse totals, each [H * B, queries, 1]."""
        first, size = 2 * self.heads * group.query_slot, 2 * self.heads * group.samples * group.queries
        return self.saved[first : first + size].view(2, -1, group.queries, 1).unbind()

    def weights(self, group: Group, chunk: Chunk) -> Tensor:
        """Return the place of a chunk's weights."""
        pairs = pair_count(group, chunk)
        if chunk.kept < 0:
            flat = self.scratch("weights", pairs)
        else:
            first = self.heads * (2 * len(self.layout.real) + chunk.kept)
            flat = self.saved[first : first + self.heads * pairs]
        return flat.view(-1, chunk.bottom - chunk.top, chunk.right - chunk.left)

    def closeness(self, group: Group, chunk: Chunk) -> Tensor | None:
        """Return u, [H, pairs]."""
        if self.coefficients is None:
            return None
        pairs, layout = pair_count(group, chunk), self.layout
        if chunk.kept < 0:
            squares = squared_distances(layout.query_places, layout.key_places, group, chunk).view(-1)
        else:
            squares = layout.squares[chunk.kept : chunk.kept + pairs]
        return torch.mul(squares, self.inverse_squares, out=self.scratch("u", pairs)).add_(1).rsqrt_()

    def relations(self, chunk: Chunk) -> tuple[Tensor, Tensor | None]:
        """Return a chunk's kinds [R, P], and where those pairs lie, [H, P], unless they are all of its pairs."""
        columns, layout = slice(chunk.first_pair, chunk.stop_pair), self.layout
        pairs = layout.pairs[columns].expand(self.heads, -1) if len(layout.pairs) else None
        return layout.kinds[:, columns].to(self.saved.dtype), pairs

    def score(self, scores: Tensor, q: Tensor, k: Tensor, u: Tensor | None, group: Group, chunk: Chunk) -> Tensor:
        """Fill `scores` from the chunk's scaled queries and its keys."""
        flat = self.dots(scores, q, k).view(self.heads, -1)
        if u is not None and self.coefficients is not None:
            phi = torch.mul(u, self.coefficients[-1], out=self.scratch("phi", u.shape[1])).add_(self.coefficients[-2])
            for coefficient in self.coefficients[-3::-1]:
                torch.addcmul(coefficient, phi, u, out=phi)
            flat.addcmul_(phi, u)
        if self.biases is not None and chunk.stop_pair > chunk.first_pair:
            kinds, pairs = self.relations(chunk)
            if pairs is None:
                flat.addmm_(self.biases, kinds)
            else:
                flat.scatter_add_(1, pairs, self.biases @ kinds)
        if chunk.masked and chunk.kept < 0:
            flat.add_(hidden_pairs(self.layout.ranges, group, chunk).view(-1))
        elif chunk.masked:
            flat.add_(self.layout.hidden[chunk.kept : chunk.kept + flat.shape[1]])
        return scores


def forward(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    radii: Tensor | None,
    coefficients: Tensor | None,
    table: Tensor | None,
    layout: Groups,
) -> tuple[Tensor, Tensor]:
    work = _Pass(q, k, radii, coefficients, table, layout, new_saved(q, layout))
    out = work.queries.new_result(work.width, work.query_slots)
    by_query, by_key = work.queries.flatten(q), work.keys.flatten(k, v)
    for group, chunks in work.schedule:
        query_span = group.query_slot, group.samples, group.queries
        (queries,) = work.queries.gather(by_query, *query_span)
        keys, values = work.keys.gather(by_key, group.key_slot, group.samples, group.keys)
        queries, keys, values = work.operands(group, chunks, queries.mul_(work.scale * LOG2E), keys, values)
        outs = work.queries.part(out, *query_span)
        peaks, totals = work.statistics(group)
        for chunk in chunks:
            rows, columns = slice(chunk.top, chunk.bottom), slice(chunk.left, chunk.right)
            u = work.closeness(group, chunk)
            weights = work.score(work.weights(group, chunk), queries[:, rows], keys[:, columns], u, group, chunk)
            weights.sub_(torch.amax(weights, -1, keepdim=True, out=peaks[:, rows])).exp2_()
            torch.sum(weights, -1, keepdim=True, out=totals[:, rows])
            _product(outs[:, rows], work.rounded(weights, values.dtype), values[:, columns])
        # An inverse total of zero keeps padding queries out of every gradient.
        flat = totals.view(work.heads, -1)
        torch.div(layout.real[group.query_slot : group.query_slot + flat.shape[1]], flat, out=flat)
        outs.mul_(totals)
    return work.queries.by_token(q.dtype, out)[0], work.saved


def backward(
    d_out: Tensor,
    out: Tensor,
    saved: Tensor,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    radii: Tensor | None,
    coefficients: Tensor | None,
    table: Tensor | None,
    layout: Groups,
) -> list[Tensor]:
    """Return the gradients of q, k and v, and then of the coefficients and the table where those are given."""
    work = _Pass(q, k, radii, coefficients, table, layout, saved)
    dq = work.queries.new_result(work.width, work.query_slots)
    dk, dv = (work.keys.new_result(work.width, work.key_slots) for _ in range(2))
    d_coefficients, d_biases = saved.new_zeros(POWERS, work.heads), saved.new_zeros(work.heads, len(layout.rows))
    delta = (d_out.to(saved.dtype) * out).sum(-1, keepdim=True)
    by_query, by_key = work.queries.flatten(q, d_out, delta), work.keys.flatten(k, v)
    for group, chunks in work.schedule:
        query_span, key_span = (
            (group.query_slot, group.samples, group.queries),
            (group.key_slot, group.samples, group.keys),
        )
        queries, ups, deltas = work.queries.gather(by_query, *query_span)
        keys, values = work.keys.gather(by_key, *key_span)
        peaks, inverse_totals = work.statistics(group)
        ups, deltas = ups.mul_(inverse_totals), deltas.mul_(inverse_totals)
        queries, keys, values, ups = work.operands(group, chunks, queries.mul_(work.scale * LOG2E), keys, values, ups)
        d_queries = work.queries.part(dq, *query_span)
        d_keys, d_values = work.keys.part(dk, *key_span), work.keys.part(dv, *key_span)
        if several := len(chunks) > 1:  # a lone chunk spans every key
            d_keys.zero_()
            d_values.zero_()
        for chunk in chunks:
            rows, columns = slice(chunk.top, chunk.bottom), slice(chunk.left, chunk.right)
            some_queries, some_keys, some_ups = queries[:, rows], keys[:, columns], ups[:, rows]
            u, weights = work.closeness(group, chunk), work.weights(group, chunk)
            if chunk.kept < 0:
                work.score(weights, some_queries, some_keys, u, group, chunk).sub_(peaks[:, rows]).exp2_()
            flat = work.scratch("d_scores", pair_count(group, chunk))
            d_scores = work.dots(flat.view(weights.shape), some_ups, values[:, columns])
            d_scores = work.rounded(d_scores.sub_(deltas[:, rows]).mul_(weights), keys.dtype)
            _product(d_queries[:, rows], d_scores, some_keys, work.scale)
            _product(d_keys[:, columns], d_scores.mT, some_queries, 1 / LOG2E, add=several)
            _product(d_values[:, columns], work.rounded(weights, ups.dtype).mT, some_ups, add=several)
            if work.biases is not None and chunk.stop_pair > chunk.first_pair:
                kinds, pairs = work.relations(chunk)
                d_biases.addmm_(flat if pairs is None else flat.gather(1, pairs), kinds.T)
            if u is not None:
                d_coefficients += torch.stack([flat.mul_(u).sum(1) for _ in range(POWERS)])

    gradients = work.queries.by_token(q.dtype, dq) + work.keys.by_token(k.dtype, dk, dv)
    if coefficients is not None:
        gradients.append(d_coefficients.T.contiguous().to(coefficients.dtype))
    if table is not None:
        by_row = saved.new_zeros(len(table) * KINDS, work.heads).index_add_(0, layout.rows, d_biases.T)
        gradients.append(by_row.view(-1, KINDS, work.heads).mT.contiguous().to(table.dtype))
    return gradients


def _product(into: Tensor, a: Tensor, b: Tensor, scale: float = 1, add: bool = False) -> None:
    """Write scale * a @ b into a tensor, or add it."""
    if into.is_contiguous() and into.dtype == a.dtype:
        into.baddbmm_(a, b, beta=int(add), alpha=scale)
    elif add:  # In place, a strided result would cost one BLAS call a matrix.
        into.add_(torch.bmm(a, b), alpha=scale)
    else:
        torch.mul(torch.bmm(a, b), scale, out=into)
