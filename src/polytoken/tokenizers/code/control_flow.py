"""Control flow: which statement may run after which."""

from typing import NamedTuple

import numpy as np

from polytoken.tokenizers.code.arrays import NONE
from polytoken.tokenizers.code.tree import Tree, bits

_JUMPS = "exits breaks continues gotos"
_COMPOUND = "branches loops switches tries"
_PARTS = "alternatives starts advances cases handlers finalizers"


class _Targets(NamedTuple):
    """Where `break`, `continue` and an exception lead."""

    leave: int = NONE
    repeat: int = NONE
    handler: int = NONE


class ControlFlow:
    """A graph over steps: statements, numbered in source order. A compound statement's own step is its header.

    A file's root and each function's body start a graph of their own. Steps are visited parents first, and each
    tells its inner steps what follows them, so nothing recurses.
    """

    def __init__(self, tree: Tree) -> None:
        is_step = tree.has(f"steps blocks bodies {_JUMPS} {_COMPOUND} {_PARTS}") | tree.is_root
        blocks = tree.find("blocks")
        is_step[blocks[tree.has("switches", tree.parent[blocks])]] = False  # its cases are the switch's own
        self.nodes = is_step.nonzero()[0]  # [steps]
        self.step = (is_step.cumsum() - 1)[tree.enclosing(is_step)]  # [N] the step that a node is part of

        is_start = tree.has("bodies", self.nodes) | tree.is_root[self.nodes]
        tags = tree.tags[self.nodes]
        self._tags: list[int] = np.where(is_start, tags & ~bits("blocks"), tags).tolist()
        self._inner: list[list[int]] = [[] for _ in self._tags]
        inner = (~is_start).nonzero()[0]
        for step, outer in zip(inner.tolist(), self.step[tree.parent[self.nodes[inner]]].tolist(), strict=True):
            self._inner[outer].append(step)
        self._entry = list(range(len(self.nodes)))  # the step that runs first when a statement does
        for step in tree.has("blocks loops", self.nodes).nonzero()[0][::-1].tolist():
            self._find_entry(step)

        self._after = [NONE] * len(self.nodes)
        self._targets = [_Targets()] * len(self.nodes)
        self._otherwise: dict[int, int] = {}  # for an `elif` or a handler, where its failed test leads
        self._repeat: dict[int, int] = {}  # for a loop, where `continue` leads
        self.body = np.arange(len(self.nodes))  # [steps] for a loop, its body
        self._edges: list[tuple[int, int]] = []
        is_plain = ~tree.has(f"{_JUMPS} {_COMPOUND} handlers", self.nodes) & np.array(
            [not steps for steps in self._inner]
        )
        jumps, compound = bits(_JUMPS), bits(_COMPOUND)
        labelled = self._labels(tree)
        for step in (~is_plain).nonzero()[0].tolist():
            tag = self._tags[step]
            if tag & compound:
                self._compound(step, tag)
            else:
                then = self._jump(step, tag, labelled.get(step)) if tag & jumps else self._after[step]
                first = self._run(self._inner[step], then, self._targets[step])
                if self._entry[step] == step:
                    self._edges.append((step, first))
                if tag & bits("handlers"):
                    self._edges.append((step, self._otherwise.get(step, NONE)))

        steps = np.arange(len(self.nodes))
        handlers = np.array([targets.handler for targets in self._targets])
        self._skip = np.where(tree.has("blocks", self.nodes), self._entry, steps)
        handlers[self._skip != steps] = NONE
        special = np.array(self._edges, np.intp).reshape(-1, 2).T
        sources = np.concatenate([steps[is_plain], steps, special[0]])
        targets = np.concatenate([np.array(self._after)[is_plain], handlers, special[1]])
        pairs = np.unique((sources * len(steps) + targets)[targets != NONE])
        self.sources, self.targets = np.divmod(pairs, len(steps))  # [edges] steps, sorted by source

    def pairs(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the edges as nodes, leading past blocks to their first statements."""
        kept = self._skip[self.sources] == self.sources
        return self.nodes[self.sources[kept]], self.nodes[self._skip[self.targets[kept]]]

    def _find_entry(self, step: int) -> None:
        tag, inner = self._tags[step], self._inner[step]
        first = inner if tag & bits("blocks do_loops") else self._having("starts", inner)
        if first:
            self._entry[step] = self._entry[first[0]]

    def _having(self, rules: str, steps: list[int]) -> list[int]:
        tags, mask = self._tags, bits(rules)
        return [step for step in steps if tags[step] & mask]

    def _run(self, steps: list[int], then: int, targets: _Targets) -> int:
        """Let `steps` run in order and lead to `then`; return what runs first."""
        for step in reversed(steps):
            self._after[step], self._targets[step], then = then, targets, self._entry[step]
        return then

    def _compound(self, step: int, tag: int) -> None:
        inner, after, targets = self._inner[step], self._after[step], self._targets[step]
        tags, parts = self._tags, bits(_PARTS)
        body = [part for part in inner if not tags[part] & parts]
        alternatives = self._having("alternatives", inner) if len(body) < len(inner) else []
        if tag & bits("branches"):
            otherwise = self._choose(alternatives, after, self._otherwise.get(step, after), targets)
            following = [self._run(body, after, targets), otherwise]
        elif tag & bits("loops"):
            self._run(self._having("starts", inner), step, targets)
            repeat = self._repeat[step] = self._run(self._having("advances", inner), step, targets)
            following = [self._run(body, repeat, _Targets(after, repeat, targets.handler))]
            if len(body) == 1 and tags[body[0]] & bits("blocks"):
                # The graph goes through this one block, so that a loop's variable has a place to be written.
                if following != body:
                    self._edges.append((body[0], following[0]))
                following = body
                self.body[step] = body[0]
            done = self._run(alternatives, after, targets)
            following += [] if tag & bits("certain") else [done]
        elif tag & bits("switches"):
            targets = targets._replace(leave=after) if tag & bits("breakable") else targets
            following, next_case = [] if tag & bits("certain") else [after], after
            for case in reversed(inner):
                next_case = self._run([case], next_case if tags[case] & bits("falls") else after, targets)
                following.append(next_case)
        else:
            finalizers = self._having("finalizers", inner)
            last = self._run(finalizers, after, targets)
            targets = targets._replace(handler=last) if finalizers else targets
            handler = self._choose(self._having("handlers", inner), last, targets.handler, targets)
            then = self._run(alternatives, last, targets)
            following = [self._run(body, then, targets._replace(handler=handler)), handler]
        self._edges += [(step, target) for target in following]

    def _choose(self, options: list[int], then: int, otherwise: int, targets: _Targets) -> int:
        """Let each of `options` lead to `then`, or to the next if its test fails; return the first."""
        for option in reversed(options):
            self._otherwise[option], otherwise = otherwise, self._run([option], then, targets)
        return otherwise

    def _jump(self, step: int, tag: int, label: int | None) -> int:
        targets = self._targets[step]
        if tag & bits("breaks"):
            return targets.leave if label is None else self._after[label]
        if tag & bits("continues"):
            if label is None:
                return targets.repeat
            return next((self._repeat[s] for s in (label, *self._inner[label][:1]) if s in self._repeat), NONE)
        return NONE if label is None else self._entry[label]

    def _labels(self, tree: Tree) -> dict[int, int]:
        """Return the statement that each jump names: the last before it with that label, or else the first."""
        labels = tree.find("labels")
        if not len(labels):
            return {}
        keys = zip(tree.enclosing(tree.has("bodies"))[labels].tolist(), tree.word[labels].tolist(), strict=True)
        found = [
            (key, step, self._tags[step] & bits(_JUMPS))
            for key, step in zip(keys, self.step[labels].tolist(), strict=True)
        ]
        statement = {key: step for key, step, jumps in reversed(found) if not jumps}
        labelled = {}
        for key, step, jumps in found:
            if not jumps:
                statement[key] = step
            elif key in statement:
                labelled[step] = statement[key]
        return labelled
