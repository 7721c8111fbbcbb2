"""FASTA text, cut into records for the table reader and for tokenizers."""

import re

from polytoken.files import unify_newlines

FASTA_SUFFIXES = (".fasta", ".fa", ".faa", ".fas")

_COMMENT = re.compile(r"^[;#].*", re.MULTILINE)
# Joining files puts the second one's byte-order mark before its first header.
_HEADER = re.compile(r"^[ \t\ufeff]*+>(.*)", re.MULTILINE)
_PIR_HEADER = re.compile(r"[PF]1;")
_NO_RESIDUE = str.maketrans("", "", "-.\x1a")  # an alignment's gaps, and the end mark of DOS


def fasta_records(text: str) -> list[tuple[str, str]]:
    """Return each record's header, and its sequence without spaces, line breaks and gaps."""
    before, *parts = _HEADER.split(_COMMENT.sub("", unify_newlines(text)))
    if before.strip():
        raise ValueError(f"is not FASTA: it starts with {before.strip()[:30]!r}, not with a '>' line")
    if parts and _PIR_HEADER.match(parts[0]):  # its second line is a title, which may pass for residues
        raise ValueError("is PIR, not FASTA; save it as FASTA")
    sequences = ("".join(lines.translate(_NO_RESIDUE).split()) for lines in parts[1::2])
    return list(zip(map(str.strip, parts[::2]), sequences, strict=True))
