"""Files of many molecules as tables. Records are cut apart here; the molecule tokenizer reads each one."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, dropwhile
from operator import itemgetter

from polytoken.datasets.spool import Store, mapped, store_of
from polytoken.datasets.tables.delimited import read_delimited, without_fence
from polytoken.datasets.tables.grid import grid_table, names_found
from polytoken.datasets.tables.records import from_records
from polytoken.datasets.tables.table import Table, check_size, name_key
from polytoken.files import unify_newlines

_COUNTS_LINE = re.compile(r"^[ \d]{6}.{0,40}[Vv][23]000[ \t]*$", re.MULTILINE)
_BLOCK_END = re.compile(r"^M +END[ \t]*$\n?", re.MULTILINE)
_FIELD_NAME = re.compile(r"^>[^<\n]*+<(.+)>[^>\n]*+$\n?", re.MULTILINE)
_MOL2_START = re.compile(r"^[ \t]*+(?=@<TRIPOS>MOLECULE)", re.MULTILINE | re.IGNORECASE)
# A SMILES with its CXSMILES extension, then the rest of the line.
_SMILES_LINE = re.compile(r"\s*(\S*(?: \|[^|]*\|)?)\s*(.*)", re.DOTALL)

Record = tuple[dict[str, str], str | None]  # the cells, and the cause if the record is broken


def read_sdf(name: str, lines: Iterable[str], store: Store) -> Table:
    records, open_lines = store(), list[str]()
    for line in lines:
        if line[0] == "$" and line.rstrip(" \t\r\n") == "$$$$":
            records.extend(_sdf_records(unify_newlines("".join(open_lines))))
            open_lines.clear()
        else:
            open_lines.append(line)
    if (last := unify_newlines("".join(open_lines))).strip(" \t\n\x1a\0"):
        *whole, (cells, cause) = _sdf_records(last)
        if cause is None and _FIELD_NAME.search(last) and not last.endswith("\n\n"):
            cause = "is cut off: the file ends inside its data fields"
        records.extend([*whole, (cells, cause)])
    return _molecule_table(name, records)


def _sdf_records(chunk: str) -> Iterator[Record]:
    """Yield the record between two $$$$ lines, or several where mol files were joined without any."""
    field = _FIELD_NAME.search(chunk)
    blocks, data = (chunk[: field.start()], chunk[field.start() :]) if field else (chunk, "")
    *whole, rest = _BLOCK_END.split(blocks)
    found: list[Record] = [(_mol_cells(block + "M  END\n"), None) for block in whole]
    if not whole or _COUNTS_LINE.search(rest):
        found.append((_mol_cells(rest), "is cut off or is no mol block: it has no 'M  END' line"))
    yield from found[:-1]

    cells, cause = found[-1]
    parts = _FIELD_NAME.split(data)
    fields: dict[str, str] = {}
    for own, lines in zip(parts[1::2], parts[2::2], strict=True):
        value = lines.rstrip()
        own = "molecule (field)" if own == "molecule" else own
        # A field given twice keeps both values, as a field of two lines does.
        fields[own] = value if fields.get(own, value) == value else f"{fields[own]}\n{value}"
        if (
            "\n\n" in value
            and _BLOCK_END.search(value)
            and not _COUNTS_LINE.search("\n".join(value.split("\n", 4)[:4]))
        ):
            cause = "runs into the next record: a '$$$$' line is missing"
    yield cells | fields, cause


def _mol_cells(block: str) -> dict[str, str]:
    """Return the block with exactly three lines above its counts, whatever blank lines were added or trimmed."""
    if counts := _COUNTS_LINE.search(block):
        header = block[: counts.start()].split("\n")[:-1]
        while len(header) > 3 and not header[0].strip():
            del header[0]
        block = "\n".join([*[""] * (3 - len(header)), *header, block[counts.start() :]])
    return {"title": block.partition("\n")[0].strip(), "molecule": block}


def read_mol2(name: str, text: str) -> Table:
    records: list[Record] = []
    for block in _MOL2_START.split(unify_newlines(text))[1:]:
        title = block.partition("\n")[2].partition("\n")[0].strip()
        cause = None if "@<TRIPOS>ATOM" in block.upper() else "is cut off: it has no @<TRIPOS>ATOM section"
        records.append(({"title": title, "molecule": block}, cause))
    return _molecule_table(name, records)


def _molecule_table(name: str, records: Sequence[Record]) -> Table:
    if not records:
        raise ValueError(f"{name}: holds no molecules")
    table = from_records(name, mapped(itemgetter(0), records), unit="record", structure="molecule")
    table.errors = {index: cause for index, (_, cause) in enumerate(records) if cause}
    return table


def read_smiles(name: str, lines: Sequence[str], expect: Sequence[str]) -> Table:
    """Read a SMILES a line, then a name or more cells. A header is known by a name such as `SMILES` in it."""
    store, rest = store_of(lines), (line.rstrip("\r\n") for line in without_fence(lines))
    first = next(rest, "")
    # No SMILES starts with a bond, so # starts a comment, unless it marks the header.
    if name_key(first.lstrip("# ")).split()[:1] == ["smiles"]:
        first = first.lstrip("# ")
    lines = store(dropwhile(lambda line: not line.strip(), (line for line in chain([first], rest) if line[:1] != "#")))
    if not lines:
        raise ValueError(f"{name}: holds no molecules")
    first = lines[0]
    words = re.split(r"[\s,;]+", first.strip())
    headed = any("smiles" in name_key(word) for word in words) or names_found(words[:1], expect)
    if headed and (len(words) > 2 or re.search(r"[\t,;]", first)):
        table = read_delimited(name, store(f"{line}\n" for line in lines), expect or words[:1], "\t,; ")
    else:
        rows = store(map(_smiles_cells, lines))
        if headed:
            table = grid_table(name, rows, 0)
        else:
            width = max(map(len, rows))
            check_size(name, len(rows), width, store)
            table = grid_table(name, store(chain([["smiles", "name", *[""] * width][:width]], rows)), 0)
    table.structure = next((own for own in table.columns if "smiles" in name_key(own)), next(iter(table.columns)))
    return table


def _smiles_cells(line: str) -> list[str]:
    if "\t" in line:
        return line.split("\t")
    match = _SMILES_LINE.fullmatch(line.rstrip())
    return [cell for cell in match.groups() if cell] if match else []
