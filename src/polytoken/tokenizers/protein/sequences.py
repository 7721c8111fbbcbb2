"""Written sequences."""

import re
from string import ascii_uppercase

import numpy as np

from polytoken.tokenizers.arrays import ranges
from polytoken.tokenizers.protein import tables
from polytoken.tokenizers.protein.chains import Protein

_KIND_BY_BYTE = np.zeros(128, np.int64)
_KIND_BY_BYTE[list(tables.LETTERS.encode())] = range(len(tables.LETTERS))
_LETTER_BY_NAME = dict(zip(tables.RESIDUE_NAMES, tables.LETTERS, strict=True))
_SHORTEST_LINE, _SHORTEST_GENE = 50, 30


def from_sequence(text: str) -> Protein:
    """Read letters, with a colon between chains."""
    chains = [_letters(part.strip()) for part in text.split(":")]
    lengths = np.array(list(map(len, chains)))
    numbers = ranges(np.ones_like(lengths), lengths)
    return Protein(
        kinds=_KIND_BY_BYTE[np.frombuffer("".join(chains).encode(), np.uint8)],
        chains=np.arange(len(chains)).repeat(lengths),
        numbers=numbers,
        insertions=np.full(len(numbers), ""),
        linked=numbers > 1,
        chain_names=[ascii_uppercase[index] if index < 26 else str(index + 1) for index in range(len(chains))],
    )


def _letters(chain: str) -> str:
    # GlyAlaSer is a valid run of single letters too, but no one writes those in this pattern of cases.
    names = re.findall("...", chain) if re.fullmatch(r"([A-Z][a-z]{2}){2,}+", chain) else re.split(r"[\s-]+", chain)
    if len(names) > 1 and all(name.upper() in _LETTER_BY_NAME for name in names):
        return "".join(_LETTER_BY_NAME[name.upper()] for name in names)

    blocks = chain.removesuffix("*").split()
    letters = "".join(blocks)
    if not letters:
        raise ValueError("no protein: a sequence is empty")
    if odd := re.search("[^A-Za-z]", letters):
        hint = "; give a file as a Path" if re.search(r"\.(pdb|ent|(mm)?cif|fa\w*)(\.gz)?$", chain.lower()) else ""
        raise ValueError(f"{chain!r:.60} has {odd[0]!r} at place {odd.start() + 1}, which is no amino acid{hint}")
    widths = list(map(len, blocks))
    regular = set(widths[:-1]) == {max(widths)} and (widths[0] in (1, 10) or widths[0] >= _SHORTEST_LINE)
    if len(blocks) > 1 and not regular:
        raise ValueError(f"{chain!r:.60} is several words, not one sequence; put a colon between chains")
    letters = letters.upper()
    if len(letters) >= _SHORTEST_GENE and set(letters) - {"N"} in (set("ACGT"), set("ACGU")):
        raise ValueError(f"{chain!r:.60} is DNA or RNA, not a protein; translate it first")
    return letters
