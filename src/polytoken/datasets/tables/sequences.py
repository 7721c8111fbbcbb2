"""A FASTA file as a table."""

import re

from polytoken.datasets.tables.records import from_records
from polytoken.datasets.tables.table import Table
from polytoken.tokenizers.fasta import fasta_records

# As in `label=1 split=train`, `id|label=1`, UniProt's `OS=Homo sapiens OX=9606` and NCBI's `[gene=lacI]`.
_FIELD_NAME = re.compile(r"(?:^|(?<=[\s|;,]))(\[?)([A-Za-z_]\w{0,63}+)=")


def read_fasta(name: str, text: str) -> Table:
    try:
        records = fasta_records(text)
    except ValueError as error:
        raise ValueError(f"{name}: {error}") from error
    if not records:
        raise ValueError(f"{name}: holds no sequences")
    table = from_records(name, [_cells(*record) for record in records], unit="record", structure="sequence")
    table.errors = {index: "has a header and no sequence" for index, (_, letters) in enumerate(records) if not letters}
    return table


def _cells(header: str, sequence: str) -> dict[str, str]:
    identifier, description = [*header.split(maxsplit=1), "", ""][:2]
    cells = {"id": identifier, "description": description, "sequence": sequence}
    parts = _FIELD_NAME.split(header)
    for bracket, own, value in zip(parts[1::3], parts[2::3], parts[3::3], strict=True):
        cells.setdefault(own, value.rsplit("]", 1)[0] if bracket else value.strip(" \t|;,"))
    return cells
