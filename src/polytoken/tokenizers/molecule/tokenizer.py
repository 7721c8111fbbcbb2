"""Molecules to token sets, several at a time: at one molecule's size, a NumPy call costs more than its work."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from rdkit.rdBase import BlockLogs

from polytoken.tokenizers.molecule import descriptors, environments, geometry, graph, reading, relations, stereo, tables
from polytoken.tokens import TokenSet

_ATOMS_AT_ONCE = 2000

Attempt = TokenSet | ValueError | OSError


class Choices(NamedTuple):
    hydrogens: bool
    coords: bool
    conformer: bool
    descriptors: bool
    environments: bool
    unit: str


class _Read(NamedTuple):
    atoms: graph.Graph
    xyz: np.ndarray | None
    stereo_groups: int
    measured: descriptors.Measured | None
    original: Any


def tokenize_each(inputs: Iterable[Any], choices: Choices) -> Iterator[Attempt]:
    """Yield each input's tokens, or the error that says why it has none."""
    waiting: list[_Read | ValueError | OSError] = []
    atoms = 0
    for x in inputs:
        try:
            waiting.append(found := _read(x, choices))
            atoms += len(found.atoms.ids)
        except (ValueError, OSError) as error:
            waiting.append(error)
            atoms += 1
        if atoms >= _ATOMS_AT_ONCE:
            yield from _finish(waiting, choices)
            waiting, atoms = [], 0
    yield from _finish(waiting, choices)


def _read(x: Any, choices: Choices) -> _Read:
    with BlockLogs():
        mol = reading.read(x)
        parts = graph.atoms_of(mol), graph.bonds_of(mol)
        marks = stereo.label(mol, *parts) if reading.may_have_stereo(x) else stereo.NONE
        placed, xyz = geometry.place(mol, hydrogens=choices.hydrogens, conformer=choices.conformer)
        if placed is not mol:
            parts = graph.atoms_of(placed), graph.bonds_of(placed)
        atoms = graph.describe(placed, *parts, marks, hydrogens=choices.hydrogens)
        measured = descriptors.measure(placed, parts[0], atoms) if choices.descriptors else None
    original = x if isinstance(x, str) else placed  # a string is far smaller, and is read again only to be drawn
    return _Read(atoms, xyz if choices.coords else None, marks.groups, measured, original)


def _finish(waiting: list[_Read | ValueError | OSError], choices: Choices) -> Iterator[Attempt]:
    computed = around = None
    if sound := [found for found in waiting if isinstance(found, _Read)]:
        every = graph.joined([found.atoms for found in sound])
        if choices.descriptors:
            computed = descriptors.describe([found.measured for found in sound if found.measured], every)
        around = environments.hashes(every) if choices.environments else None
    rows = slice(0, 0)
    for found in waiting:
        result: Attempt
        if isinstance(found, _Read):
            rows = slice(rows.stop, rows.stop + len(found.atoms.ids))
            try:
                own = None if computed is None else computed[rows].copy()
                result = _tokens(found, own, None if around is None else around[rows], choices)
            except ValueError as error:
                result = error
        else:
            result = found
        yield result


def _tokens(found: _Read, computed: np.ndarray | None, around: np.ndarray | None, choices: Choices) -> TokenSet:
    atoms, xyz, groups, _, original = found
    features = None
    if xyz is not None:
        xyz = xyz[atoms.source]
        features = geometry.radial_features(xyz, atoms.ids[:, 0])

    if choices.unit == "atom":
        ids, source = atoms.ids, atoms.source
        edges, kinds = relations.between_atoms(atoms)
    else:
        ids, ends = graph.bond_tokens(atoms)
        source = atoms.source[ends]
        edges, kinds = relations.between_bonds(atoms, ends)
        computed = None if computed is None else computed[ends].mean(1)
        around = None if around is None else around[ends].sum(1)
        if xyz is not None and features is not None:
            xyz, features = xyz[ends].mean(1), features[ends].mean(1)
    if computed is not None and choices.coords:
        radial = np.zeros((len(ids), *(tables.feature_shape(False, True) or ()))) if features is None else features
        features = np.hstack([computed, radial], dtype=np.float32)
    elif computed is not None:
        features = computed

    return TokenSet(
        domain="molecule",
        ids=torch.from_numpy(ids if around is None else np.concatenate([ids, environments.as_ids(around)], 1)),
        features=None if features is None else torch.from_numpy(features),
        coords=None if xyz is None else torch.from_numpy(xyz),
        edges=torch.from_numpy(edges),
        relations=torch.from_numpy(kinds),
        source=lambda: torch.from_numpy(source),
        labels=lambda: graph.labels(ids),
        info={"3d": xyz is not None, "fragments": atoms.fragments, "stereo_groups": groups},
        original=original,
    )
