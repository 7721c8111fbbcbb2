"""Data flow: which assignments to a variable may have given it the value that a name reads."""

import warnings
from collections import defaultdict
from collections.abc import Iterator
from heapq import heappop, heappush

import numpy as np

from polytoken.tokenizers.arrays import ranges
from polytoken.tokenizers.code.arrays import NONE
from polytoken.tokenizers.code.control_flow import ControlFlow
from polytoken.tokenizers.code.symbols import Symbols

MAX_WRITES = 16  # for each node, on average; n branches that write and n reads would give n² edges
MAX_STATE_BITS = 2**31
MAX_VISITS = 200  # to a block, on average; loops nested n deep take about n

_TOO_TANGLED = 'the code has too many {} to trace its data flow; leave "data_flow" out of relations'


def reaching_writes(symbols: Symbols, flow: ControlFlow) -> tuple[np.ndarray, np.ndarray]:
    """Return pairs of a name that is read and a name, written earlier, whose value it may hold."""
    names, tree = symbols.names, symbols.tree
    variable = names.definition
    is_variable = variable[symbols.writes] != NONE
    writes, values = symbols.writes[is_variable], symbols.values[is_variable]
    is_read = variable[:-1] != NONE
    is_read[writes] = tree.has("updates", names.pattern[writes])
    reads = (is_read & ~tree.has("globals nonlocals")).nonzero()[0]
    count = np.bincount(variable[writes], minlength=len(tree))

    # Only a variable that is written more than once needs the order of events.
    traced, repeated = count[variable[reads]] > 1, count[variable[writes]] > 1
    events = np.concatenate([reads[traced], writes[repeated]])
    times = np.concatenate(
        [2 * reads[traced], 2 * np.maximum(writes + 1, (values != NONE) * tree.end[values])[repeated] - 1]
    )
    frames = names.frame[np.where(tree.has("titles", names.pattern[events]), names.home[events], names.scope[events])]
    body = tree.child(tree.find("bodies"))[frames]
    steps = flow.step[np.maximum(events, body)]  # parameters are written as the body starts
    steps = np.where(tree.has("iterates", names.pattern[events]), flow.body[steps], steps)
    readers, written = _trace(flow, events, variable[events], frames, steps, times, len(tree))

    # A function may run at any time, so it may see any write to a variable from outside it.
    is_free = frames != names.frame[names.home[variable[events]]]
    unmet = events[is_free & (times % 2 == 0) & (tree.scatter(readers, written)[events] == NONE)]
    rest = np.concatenate([reads[~traced], unmet])
    ordered = writes[variable[writes].argsort(kind="stable")]
    reaching = count[variable[rest]]
    kept = np.minimum(reaching, _most_writes(int(reaching.sum()), len(tree)))
    chosen = ordered[ranges(count.cumsum()[variable[rest]] - kept, kept)]
    return np.concatenate([readers, rest.repeat(kept)]), np.concatenate([written, chosen])


def _trace(
    flow: ControlFlow,
    nodes: np.ndarray,
    variables: np.ndarray,
    frames: np.ndarray,
    steps: np.ndarray,
    times: np.ndarray,
    tree_size: int,
) -> tuple[np.ndarray, np.ndarray]:
    """Pair reads with the writes that reach them within one function. An event with an odd time is a write."""
    if not len(nodes):
        return nodes, nodes
    block_of, successors = _blocks(flow)
    order = np.lexsort((times, steps, variables, frames))
    nodes, variables, frames, blocks = nodes[order], variables[order], frames[order], block_of[steps[order]]
    is_write, index = times[order] % 2 == 1, np.arange(len(nodes))
    new_frame = _changes(frames)
    new_group = new_frame | _changes(variables)
    run = (new_group | _changes(blocks)).cumsum()  # one variable's events in one block

    last_write = np.maximum.accumulate(np.where(is_write, index, NONE))
    is_local = ~is_write & (last_write != NONE) & (run[last_write] == run)
    exposed = (~is_write & ~is_local).nonzero()[0]

    # The last write of each run gets a bit, if another block reads the variable. Bits count from 0 in each
    # function, and those of one variable are neighbours.
    group = new_group.cumsum()
    writes = (is_write & (np.bincount(group[exposed], minlength=group[-1] + 1) > 0)[group]).nonzero()[0]
    leaving = writes[np.roll(_changes(run[writes]), -1)]
    first = group[leaving].searchsorted(group)
    widths = group[leaving].searchsorted(group, "right") - first
    zero = first[np.maximum.accumulate(index * new_frame)]
    _check_size(frames[leaving], blocks[leaving])
    made: dict[int, int] = defaultdict(int)
    killed: dict[int, int] = defaultdict(int)
    columns = blocks[leaving], np.arange(len(leaving)) - zero[leaving], (first - zero)[leaving], widths[leaving]
    for block, bit, shift, width in zip(*(column.tolist() for column in columns), strict=True):
        made[block] |= 1 << bit
        killed[block] |= ((1 << width) - 1) << shift
    state = _propagate(successors, made, killed)

    def live_writes() -> Iterator[int]:
        columns = blocks[exposed], (first - zero)[exposed], widths[exposed]
        for block, shift, width in zip(*(column.tolist() for column in columns), strict=True):
            yield state[block] >> shift & ((1 << width) - 1)

    readers, reached = [], []
    most = _most_writes(sum(map(int.bit_count, live_writes())), tree_size)
    for read, start, live in zip(exposed.tolist(), first[exposed].tolist(), live_writes(), strict=True):
        room = most
        while live and room:
            bit = live.bit_length() - 1
            live ^= 1 << bit
            room -= 1
            readers.append(read)
            reached.append(start + bit)
    return (
        np.concatenate([nodes[is_local], nodes[readers]]),
        np.concatenate([nodes[last_write[is_local]], nodes[leaving[reached]]]),
    )


def _most_writes(pairs: int, tree_size: int) -> int:
    """Return how many writes to keep for one read: all, unless so many `pairs` would dwarf the tree."""
    if pairs <= MAX_WRITES * tree_size:
        return pairs
    warnings.warn(f"data flow has {pairs:,} pairs; each read keeps only its last {MAX_WRITES} writes", stacklevel=2)
    return MAX_WRITES


def _blocks(flow: ControlFlow) -> tuple[np.ndarray, list[list[int]]]:
    """Merge steps that always run one after the other; return each step's block, and each block's successors."""
    sources, targets, count = flow.sources, flow.targets, len(flow.nodes)
    straight = (targets == sources + 1) & (np.bincount(sources, minlength=count)[sources] == 1)
    straight &= np.bincount(targets, minlength=count)[targets] == 1
    starts = np.ones(count, bool)
    starts[targets[straight]] = False
    block = starts.cumsum() - 1
    successors: list[list[int]] = [[] for _ in range(block[-1] + 1)]
    for source, target in zip(block[sources[~straight]].tolist(), block[targets[~straight]].tolist(), strict=True):
        successors[source].append(target)
    return block, successors


def _propagate(successors: list[list[int]], made: dict[int, int], killed: dict[int, int]) -> list[int]:
    """Return the bits of the writes that reach the start of each block, sweeping forward until nothing changes."""
    state = [0] * len(successors)
    again, budget = set(made), MAX_VISITS * len(successors)
    while again:
        sweep, again, last = sorted(again), set(), NONE
        while sweep:
            block = heappop(sweep)
            if block == last:
                continue
            last, budget = block, budget - 1
            if budget < 0:
                raise ValueError(_TOO_TANGLED.format("nested loops or backward jumps"))
            out = state[block] & ~killed[block] | made[block] if block in made else state[block]
            for target in successors[block]:
                merged = state[target] | out
                if merged != state[target]:
                    state[target] = merged
                    if target > block:
                        heappush(sweep, target)
                    else:
                        again.add(target)
    return state


def _check_size(frames: np.ndarray, blocks: np.ndarray) -> None:
    if len(blocks) * blocks.max(initial=0) > MAX_STATE_BITS:
        starts = _changes(frames).nonzero()[0]
        extents = np.maximum.reduceat(blocks, starts) - np.minimum.reduceat(blocks, starts)
        if (extents * np.diff(starts, append=len(frames))).sum() > MAX_STATE_BITS:
            raise ValueError(_TOO_TANGLED.format("branches and assignments in one function"))


def _changes(values: np.ndarray) -> np.ndarray:
    """Return whether each value differs from the one before it."""
    changes = np.ones(len(values), bool)
    changes[1:] = values[1:] != values[:-1]
    return changes
