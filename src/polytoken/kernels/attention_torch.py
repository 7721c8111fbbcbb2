"""Attention in PyTorch calls, a chunk at a time, for every device that Triton does not serve.

Scores are [H * B, rows, columns] and in base 2, since exp2 is several times faster than exp on a CPU. Weights are
left unnormalised: dividing the narrow output, or its gradient, by each row's total is cheaper.
"""

import math

import torch
from torch import Tensor

from polytoken.kernels.groups import Chunk, Group, Groups, hidden_pairs, pair_count, read_schedule, squared_distances
from polytoken.kernels.reference import KINDS, POWERS

LOG2E = math.log2(math.e)


def new_saved(q: Tensor, layout: Groups) -> Tensor:
    """Room for each slot's peak score and inverse total, and then for the kept weights."""
    size = q.shape[1] * (2 * layout.real.shape[0] + layout.hidden.shape[0])
    return q.new_empty(size, dtype=torch.promote_types(q.dtype, torch.float32))


class _Pass:
    """What the forward and the backward pass share."""

    def __init__(
        self,
        q: Tensor,
        radii: Tensor | None,
        coefficients: Tensor | None,
        table: Tensor | None,
        layout: Groups,
        saved: Tensor,
    ) -> None:
        self.layout, self.saved = layout, saved
        self.heads, self.width = q.shape[1:]
        self.schedule = read_schedule(layout.schedule)
        self.largest = max((pair_count(g, c) for g, chunks in self.schedule for c in chunks), default=0)
        self.scratches: dict[str, Tensor] = {}
        self.coefficients = self.biases = None
        if radii is not None and coefficients is not None:
            self.inverse_squares = radii.to(saved.dtype)[:, None] ** -2
            self.coefficients = (coefficients.to(saved.dtype) * LOG2E).split(1, 1)
        if table is not None:
            self.biases = table.to(saved.dtype).transpose(0, 1).flatten(1).index_select(1, layout.rows) * LOG2E

    def scratch(self, name: str, pairs: int) -> Tensor:
        """Return [H, pairs] of a buffer that all chunks reuse, which spares each the page faults of a new one."""
        if name not in self.scratches:
            self.scratches[name] = self.saved.new_empty(self.heads * self.largest)
        return self.scratches[name][: self.heads * pairs].view(self.heads, pairs)

    def stack(self, x: Tensor, first: int, samples: int, length: int) -> Tensor:
        """Take a group out of [slots, H or Hkv, K], as [H * B, length, K]."""
        x = x[first : first + samples * length].transpose(0, 1)
        if len(x) != self.heads:
            x = x.repeat_interleave(self.heads // len(x), 0)
        return x.to(self.saved.dtype).contiguous().view(-1, length, x.shape[-1])

    def unstack(self, x: Tensor, into: Tensor, first: int) -> None:
        """The transpose of `stack`: heads that share a key add up."""
        if into.shape[1] != self.heads:
            x = x.view(into.shape[1], self.heads // into.shape[1], -1).sum(1)
        x = x.view(into.shape[1], -1, self.width).transpose(0, 1)
        into[first : first + len(x)] = x

    def new_slots(self, like: Tensor, tokens: Tensor, count: int) -> Tensor:
        """Room for a result by slot, and for the zero row that tokens in no sample read."""
        if count and not len(tokens):
            return like.new_empty(like.shape)
        slots = like.new_empty(count + 1, *like.shape[1:])
        slots[count] = 0
        return slots

    def slot_counts(self) -> tuple[int, int]:
        last = self.schedule[-1][0] if self.schedule else Group(0, 0, 0, 0, 0)
        return last.query_slot + last.samples * last.queries, last.key_slot + last.samples * last.keys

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
        """Fill `scores` from the chunk's queries and keys."""
        flat = scores.baddbmm_(q, k.mT, beta=0, alpha=LOG2E * self.width**-0.5).view(self.heads, -1)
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


def _by_slot(x: Tensor, tokens: Tensor) -> Tensor:
    return x.index_select(0, tokens) if len(tokens) else x


def _by_token(x: Tensor, slots: Tensor, tokens: Tensor, count: int) -> Tensor:
    return x.index_select(0, slots) if len(tokens) or not count else x


def forward(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    radii: Tensor | None,
    coefficients: Tensor | None,
    table: Tensor | None,
    layout: Groups,
) -> tuple[Tensor, Tensor]:
    work = _Pass(q, radii, coefficients, table, layout, new_saved(q, layout))
    count = work.slot_counts()[0]
    out = work.new_slots(q, layout.query_tokens, count)
    q, k, v = _by_slot(q, layout.query_tokens), _by_slot(k, layout.key_tokens), _by_slot(v, layout.key_tokens)
    for group, chunks in work.schedule:
        queries = work.stack(q, group.query_slot, group.samples, group.queries)
        keys, values = (work.stack(x, group.key_slot, group.samples, group.keys) for x in (k, v))
        peaks, totals = work.statistics(group)
        parts = []
        for chunk in chunks:
            rows, columns = slice(chunk.top, chunk.bottom), slice(chunk.left, chunk.right)
            u = work.closeness(group, chunk)
            weights = work.score(work.weights(group, chunk), queries[:, rows], keys[:, columns], u, group, chunk)
            weights.sub_(torch.amax(weights, -1, keepdim=True, out=peaks[:, rows])).exp2_()
            torch.sum(weights, -1, keepdim=True, out=totals[:, rows])
            parts.append(torch.bmm(weights, values[:, columns]))
        # An inverse total of zero keeps padding queries out of every gradient.
        flat = totals.view(work.heads, -1)
        torch.div(layout.real[group.query_slot : group.query_slot + flat.shape[1]], flat, out=flat)
        work.unstack(_join(parts).mul_(totals), out, group.query_slot)
    return _by_token(out, layout.query_slots, layout.query_tokens, count), work.saved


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
    work = _Pass(q, radii, coefficients, table, layout, saved)
    scale, (query_count, key_count) = work.width**-0.5, work.slot_counts()
    dq = work.new_slots(q, layout.query_tokens, query_count)
    dk, dv = (work.new_slots(x, layout.key_tokens, key_count) for x in (k, v))
    d_coefficients, d_biases = saved.new_zeros(POWERS, work.heads), saved.new_zeros(work.heads, len(layout.rows))
    delta = (d_out.to(saved.dtype) * out).sum(-1, keepdim=True)
    q, d_out, delta = (_by_slot(x, layout.query_tokens) for x in (q, d_out, delta))
    k, v = (_by_slot(x, layout.key_tokens) for x in (k, v))
    for group, chunks in work.schedule:
        queries, ups, deltas = (
            work.stack(x, group.query_slot, group.samples, group.queries) for x in (q, d_out, delta)
        )
        keys, values = (work.stack(x, group.key_slot, group.samples, group.keys) for x in (k, v))
        peaks, inverse_totals = work.statistics(group)
        ups, deltas = ups * inverse_totals, deltas * inverse_totals
        d_keys, d_values = torch.zeros_like(keys), torch.zeros_like(values)
        parts = []
        for chunk in chunks:
            rows, columns = slice(chunk.top, chunk.bottom), slice(chunk.left, chunk.right)
            some_queries, some_keys, some_ups = queries[:, rows], keys[:, columns], ups[:, rows]
            u, weights = work.closeness(group, chunk), work.weights(group, chunk)
            if chunk.kept < 0:
                work.score(weights, some_queries, some_keys, u, group, chunk).sub_(peaks[:, rows]).exp2_()
            flat = work.scratch("d_scores", pair_count(group, chunk))
            d_scores = torch.bmm(some_ups, values[:, columns].mT, out=flat.view(weights.shape))
            d_scores.sub_(deltas[:, rows]).mul_(weights)
            parts.append(torch.bmm(d_scores, some_keys))
            _add_product(d_values[:, columns], weights.mT, some_ups, 1)
            _add_product(d_keys[:, columns], d_scores.mT, some_queries, scale)
            if work.biases is not None and chunk.stop_pair > chunk.first_pair:
                kinds, pairs = work.relations(chunk)
                d_biases.addmm_(flat if pairs is None else flat.gather(1, pairs), kinds.T)
            if u is not None:
                d_coefficients += torch.stack([flat.mul_(u).sum(1) for _ in range(POWERS)])
        work.unstack(_join(parts).mul_(scale), dq, group.query_slot)
        work.unstack(d_keys, dk, group.key_slot)
        work.unstack(d_values, dv, group.key_slot)

    gradients = [_by_token(dq, layout.query_slots, layout.query_tokens, query_count)]
    gradients += [_by_token(x, layout.key_slots, layout.key_tokens, key_count) for x in (dk, dv)]
    if coefficients is not None:
        gradients.append(d_coefficients.T.contiguous().to(coefficients.dtype))
    if table is not None:
        by_row = saved.new_zeros(len(table) * KINDS, work.heads).index_add_(0, layout.rows, d_biases.T)
        gradients.append(by_row.view(-1, KINDS, work.heads).mT.contiguous().to(table.dtype))
    return gradients


def _join(parts: list[Tensor]) -> Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(parts, 1)


def _add_product(total: Tensor, a: Tensor, b: Tensor, scale: float) -> None:
    if total.is_contiguous():
        total.baddbmm_(a, b, alpha=scale)
    else:  # In place, this would fall back to one BLAS call a matrix.
        total.add_(torch.bmm(a, b), alpha=scale)
