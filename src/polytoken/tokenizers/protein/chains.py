"""A protein as arrays: what every reader returns. R counts residues and A atoms."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from polytoken.tokenizers.protein import tables

MAX_RESIDUES = 200_000


@dataclass(frozen=True, kw_only=True)
class Atoms:
    """Heavy atoms, residue by residue."""

    residues: np.ndarray  # [A] never decreasing
    names: np.ndarray  # [A]
    elements: np.ndarray  # [A] atomic numbers
    serials: np.ndarray  # [A] as in the file
    xyz: np.ndarray  # [A, 3] angstroms

    def take(self, index: np.ndarray) -> "Atoms":
        return Atoms(**{name: values[index] for name, values in vars(self).items()})

    def of_residues(self, kept: np.ndarray) -> "Atoms":
        """Return the atoms of the residues that the mask `kept` marks, with those counted anew."""
        atoms = self.take(kept[self.residues])
        return replace(atoms, residues=(kept.cumsum() - 1)[atoms.residues])

    def place_of(self, name: str) -> np.ndarray:
        """Return [R, 3]: where each residue's atom of that name lies; NaN for a residue that has none."""
        places, found = np.full((self.residues[-1] + 1, 3), np.nan), self.names == name
        places[self.residues[found]] = self.xyz[found]
        return places

    def centres(self) -> np.ndarray:
        """Return [R, 3]: each residue's alpha carbon, or the mean of its atoms where that is missing."""
        starts = np.flatnonzero(np.diff(self.residues, prepend=-1))
        means = np.add.reduceat(self.xyz, starts) / np.bincount(self.residues)[:, None]
        return np.where(np.isnan(alpha := self.place_of("CA")), means, alpha)


@dataclass(frozen=True, kw_only=True)
class Protein:
    kinds: np.ndarray  # [R] indices into `tables.LETTERS`
    chains: np.ndarray  # [R] indices into `chain_names`, never decreasing
    numbers: np.ndarray  # [R] the author's
    insertions: np.ndarray  # [R] the letter after a number, or ""
    linked: np.ndarray  # [R] whether a peptide link joins the residue to the one before it
    chain_names: Sequence[str]
    atoms: Atoms | None = None  # None for a sequence
    left_out: Mapping[str, int] = field(default_factory=dict)  # what else the input held, by residue name

    def __post_init__(self) -> None:
        if len(self.kinds) > MAX_RESIDUES:
            raise ValueError(f"{len(self.kinds):,} residues are over the limit of {MAX_RESIDUES:,}")

    def take(self, kept: np.ndarray) -> "Protein":
        """Return the residues that the mask `kept` marks."""
        return replace(
            self,
            **{name: getattr(self, name)[kept] for name in ("kinds", "chains", "numbers", "insertions")},
            linked=(self.linked & np.roll(kept, 1))[kept],
            atoms=None if self.atoms is None else self.atoms.of_residues(kept),
        )

    def sequences(self) -> dict[str, str]:
        """Return each chain's letters, by its name."""
        letters = np.frombuffer(tables.LETTERS.encode(), np.uint8)[self.kinds].tobytes().decode()
        bounds = np.searchsorted(self.chains, np.arange(len(self.chain_names) + 1)).tolist()
        spans = zip(self.chain_names, bounds, bounds[1:], strict=False)
        return {name: letters[start:end] for name, start, end in spans if start < end}

    def positions(self) -> np.ndarray:
        """Return [R] places along the sequence, with room for missing residues and between chains.

        Chains are laid out in the order of their sequences, so that their order in the file does not count.
        """
        sequences = list(self.sequences().values())
        ranks = np.argsort(sorted(range(len(sequences)), key=sequences.__getitem__))
        order = np.argsort(ranks.repeat(list(map(len, sequences))), kind="stable")
        steps = np.where(self.linked, 1, np.diff(self.numbers, prepend=0).clip(2, tables.LONGEST_STEP))
        steps[np.diff(self.chains, prepend=-1) > 0] = tables.LONGEST_STEP
        positions = np.empty_like(steps)
        positions[order] = steps[order].cumsum() - tables.LONGEST_STEP
        return positions

    def labels(self) -> list[str]:
        rows = zip(self.chains.tolist(), self.kinds.tolist(), self.numbers.tolist(), self.insertions, strict=True)
        return [f"{self.chain_names[chain]}/{tables.LETTERS[kind]}{number}{code}" for chain, kind, number, code in rows]
