"""The meaning of every id and relation kind. Trained runs depend on these: append, never reorder."""

from polytoken.tokenizers.options import choice

UNITS = ("atom", "bond")

# Each field's number of values. Counts past a field's size share its last value.
ATOM_FIELDS = {
    "element": 128,  # the atomic number; `WILDCARD` for `*`
    "charge": 24,  # 0, -1, +1, -2, +2 ...
    "degree": 16,  # bonded atoms, hydrogens aside
    "hydrogens": 8,
    "aromatic": 2,
    "ring size": 16,  # of the smallest ring through the atom; 0 outside rings
    "ring bonds": 8,
    "hybridisation": 12,
    "stereo": 16,
    "stereo group": 8,
    "isotope": 320,  # the mass number; 0 for the natural mixture
    "heavy hydrogens": 16,  # bonded deuterium + 5 x tritium
    "radicals": 8,
    # Attention averages over neighbours and so cannot count them.
    "double bonds": 4,
    "triple bonds": 4,
    "nitrogens": 8,
    "oxygens": 8,
    "halogens": 8,
}
BOND_FIELDS = {"bond": 12, "in ring": 2, "bond stereo": 8} | {
    f"{end} {name}": size for end in ("first", "second") for name, size in ATOM_FIELDS.items()
}

WILDCARD = 127
HYBRIDISATIONS = ("S", "SP", "SP2", "SP3", "SP2D", "SP3D", "SP3D2")  # from 1; 0 for any other
STEREO = ("R", "S", "r", "s", "E", "Z", "M", "P", "m", "p", "e", "z", "cis", "trans")  # from 1; 0 for none
STEREO_GROUPS = ("STEREO_AND", "STEREO_OR")  # from 1; 0 for an absolute centre or none
BONDS = ("none", "single", "double", "triple", "aromatic", "dative", "other")

# Each kind's starting bias. Connected tokens more than `MAX_HOPS` apart have no edge.
MAX_HOPS = 6
_BEYOND_BONDS = {"2 hops": 0.7, "3 hops": 0.45, "4 hops": 0.25, "5 hops": 0.12, "6 hops": 0.05, "unreachable": 0.0}
ATOM_RELATIONS = {"self": 1.0} | dict.fromkeys(BONDS[1:], 1.0) | {"ring": 0.0, "E": 0.0, "Z": 0.0} | _BEYOND_BONDS
BOND_RELATIONS = {"self": 1.0, "shares an atom": 1.0} | _BEYOND_BONDS

# Radial features: one block of Gaussians for each class of neighbour. The last class is every other element.
GAUSSIANS = 32
NEAREST, CUTOFF = 0.7, 5.0  # angstroms
CLASS_ELEMENTS = ((1,), (6,), (7,), (8,), (9,), (15,), (16,), (17, 35, 53), (5, 14, 32, 33, 34, 52))
NEIGHBOUR_CLASSES = len(CLASS_ELEMENTS) + 1

ENVIRONMENT_FIELDS = ("element", "charge", "degree", "hydrogens", "aromatic", "ring bonds")
ENVIRONMENT_RADII = 3  # 0, 1 and 2 bonds
ENVIRONMENT_SLOTS = 4096


def id_sizes(unit: str, environments: bool) -> tuple[int, ...]:
    return (*fields(unit).values(), *[ENVIRONMENT_SLOTS] * ENVIRONMENT_RADII * bool(environments))


def fields(unit: str) -> dict[str, int]:
    return ATOM_FIELDS if choice("unit", unit, UNITS) == "atom" else BOND_FIELDS


def relations(unit: str) -> dict[str, float]:
    return ATOM_RELATIONS if unit == "atom" else BOND_RELATIONS


# Each one's typical value and spread among small organic molecules, in the order of their columns.
DESCRIPTORS = {
    "logP": (2.5, 2.0),
    "refractivity": (70, 50),
    "polar surface": (50, 60),
    "mass": (250, 200),
    "heavy atoms": (18, 15),
    "rotatable bonds": (3, 5),
    "donors": (1, 3),
    "acceptors": (3, 4),
    "sp3 share": (0.4, 0.7),
    "aromatic share": (0.4, 0.7),
}
ATOM_DESCRIPTORS = 5  # an atom's share of logP, refractivity and polar surface; its charge and its hydrogens'


def feature_shape(descriptors: bool, coords: bool) -> tuple[int] | None:
    width = (len(DESCRIPTORS) + ATOM_DESCRIPTORS) * bool(descriptors) + NEIGHBOUR_CLASSES * GAUSSIANS * bool(coords)
    return (width,) if width else None
