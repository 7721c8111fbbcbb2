"""The meaning of every id and relation kind. Trained runs depend on these: append, never reorder."""

from polytoken.tokenizers.options import choice

UNITS = ("residue", "atom")

# X is any other residue; U and O are the 21st and 22nd amino acids; B, Z and J each stand for one of two.
LETTERS = "XACDEFGHIKLMNPQRSTVWYUOBZJ"
RESIDUE_NAMES = (
    *("UNK", "ALA", "CYS", "ASP", "GLU", "PHE", "GLY", "HIS", "ILE", "LYS", "LEU", "MET", "ASN", "PRO", "GLN"),
    *("ARG", "SER", "THR", "VAL", "TRP", "TYR", "SEC", "PYL", "ASX", "GLX", "XLE"),
)
ATOM_NAMES = (
    *("", "N", "CA", "C", "O", "OXT", "CB", "CG", "CG1", "CG2", "OG", "OG1", "SG", "CD", "CD1", "CD2", "ND1", "ND2"),
    *("OD1", "OD2", "SD", "CE", "CE1", "CE2", "CE3", "NE", "NE1", "NE2", "OE1", "OE2", "CZ", "CZ2", "CZ3", "NZ"),
    *("CH2", "NH1", "NH2", "OH", "SE"),
)
_ID_SIZES = {"residue": (len(LETTERS),), "atom": (len(LETTERS), 64, 128)}  # residue, atom name, atomic number

# Each kind's starting bias. A helix turns in 3 to 4 residues.
REACH = 4
RESIDUE_RELATIONS = {
    **{"self": 1.0, "next": 1.0, "previous": 1.0},
    **{"2 after": 0.7, "2 before": 0.7, "3 after": 0.5, "3 before": 0.5, "4 after": 0.5, "4 before": 0.5},
}
ATOM_RELATIONS = {"self": 1.0, "same residue": 0.5, "bond": 0.5, "peptide link": 1.0, "cross-link": 1.0}

LONGEST_STEP = 32  # in `positions`, across missing residues and from one chain to the next
SPACING = {"residue": 3.8, "atom": 1.5}  # angstroms

# A residue's features: two blocks of Gaussians of distance to other alpha carbons, and the backbone's angles.
GAUSSIANS = 12
NEAREST, CUTOFF = 3.8, 14.0  # angstroms
ANGLES = 11


def id_sizes(unit: str) -> tuple[int, ...]:
    return _ID_SIZES[choice("unit", unit, UNITS)]


def relations(unit: str) -> dict[str, float]:
    return RESIDUE_RELATIONS if unit == "residue" else ATOM_RELATIONS


def feature_shape(unit: str, coords: bool) -> tuple[int] | None:
    from polytoken.tokenizers.molecule import tables

    radial = tables.NEIGHBOUR_CLASSES * tables.GAUSSIANS * (unit == "atom")
    return (2 * GAUSSIANS + ANGLES + radial,) if coords else None
