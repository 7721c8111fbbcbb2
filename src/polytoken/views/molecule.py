"""A molecule as a chemist draws it, with a disc for each token."""

from typing import Any
from xml.etree import ElementTree

import numpy as np

from polytoken.views.colours import PALE, Look
from polytoken.views.picture import WIDTH, Picture
from polytoken.views.shapes import INK, Outline, Shape, dots, polyline

MOST_ATOMS = 300  # laying out more takes long, and their letters could not be read
_BOND, _SMALL_BOND = 40, 18  # pixels
_USUAL_BOND = 1.5  # of RDKit's layouts


def draw(look: Look) -> Picture | None:
    tokens = look.tokens
    if tokens.original is None or tokens.source is None or len(tokens) > MOST_ATOMS:
        return None
    from rdkit.rdBase import BlockLogs

    source = tokens.source.numpy().reshape(len(tokens), -1)  # a token's atom, or its bond's two
    with BlockLogs():
        mol, number = _flat(tokens.original, source)
        if mol is None:
            return None
        size, outlines, places = _depiction(mol, look.small, look.weights is None)
    bonds = np.array([(bond.GetBeginAtomIdx(), bond.GetEndAtomIdx()) for bond in mol.GetBonds()], int).reshape(-1, 2)
    length = np.median(np.linalg.norm(np.diff(places[bonds], axis=1), axis=2)) if len(bonds) else _BOND
    rows, shapes = np.arange(len(tokens) * (not look.small)), list[Shape]()
    kinds = np.unique(np.asarray(tokens.ids)[:, 0], return_inverse=True)[1][rows]
    for row, colour in zip(rows.tolist(), look.colours(rows, PALE, kinds), strict=True):
        ends = places[number[source[row]]]
        centre, across = ends.mean(0), length * (0.8 if source.shape[1] == 1 else 0.45)
        if row == look.focus:
            shapes.append(dots(centre, INK, across + 4))
        if np.ptp(ends, axis=0).any():
            shapes.append(Outline(polyline(centre + (ends - centre) / 2), None, colour, across, tip=look.tip(row)))
        else:
            shapes.append(dots(centre, colour, across, tip=look.tip(row)))
    return Picture(*size, [*shapes, *outlines])


def _flat(original: Any, source: np.ndarray) -> tuple[Any, np.ndarray]:
    """Return the molecule laid out in the plane, less the hydrogens that are no tokens, and each atom's new index."""
    from rdkit import Chem
    from rdkit.Chem import rdDepictor

    from polytoken.tokenizers.molecule import reading

    mol = Chem.Mol(reading.read(original))
    mol = Chem.AddHs(mol) if source.max() >= mol.GetNumAtoms() else mol
    for atom in mol.GetAtoms():
        atom.SetIntProp("before", atom.GetIdx())
    if all(
        mol.GetAtomWithIdx(index).GetDegree() != 1 or mol.GetAtomWithIdx(index).GetAtomicNum() != 1
        for index in source.ravel().tolist()
    ):
        mol = Chem.RemoveHs(mol, sanitize=False)
    before = [atom.GetIntProp("before") for atom in mol.GetAtoms()]
    if len(before) > 2 * MOST_ATOMS or not np.isin(source, before).all():
        return None, source
    mol.UpdatePropertyCache(strict=False)
    Chem.GetSymmSSSR(mol)
    rdDepictor.Compute2DCoords(mol)
    return mol, np.searchsorted(before, np.arange(source.max() + 1))


def _depiction(mol: Any, small: bool, coloured: bool) -> tuple[tuple[int, int], list[Outline], np.ndarray]:
    """Return the size of RDKit's drawing, its outlines and the atoms' places in it."""
    from rdkit.Chem.Draw import rdMolDraw2D

    bond, room = (_SMALL_BOND, (300, 150)) if small else (_BOND, (WIDTH, 560))
    extent = np.ptp(mol.GetConformer().GetPositions()[:, :2], axis=0) / _USUAL_BOND + 2
    width, height = (extent * min(bond, *(room / extent))).astype(int).clip(40).tolist()
    drawer = rdMolDraw2D.MolDraw2DSVG(width, height)
    options = drawer.drawOptions()
    options.clearBackground, options.addStereoAnnotation, options.bondLineWidth = (
        False,
        not small,
        1.2 if small else 1.6,
    )
    options.fixedBondLength, options.padding = bond / _USUAL_BOND, 0.4 / extent.min()
    (options.useAvalonAtomPalette if coloured else options.useBWAtomPalette)()  # the default's yellow would vanish
    drawer.DrawMolecule(mol)
    drawer.FinishDrawing()
    outlines = []
    for path in ElementTree.fromstring(drawer.GetDrawingText()).iterfind("{*}path"):
        style = path.attrib | dict(pair.split(":") for pair in path.get("style", "").split(";") if pair)
        fill, stroke = (None if style.get(name, "none") == "none" else style[name] for name in ("fill", "stroke"))
        thickness = float(style.get("stroke-width", "1").removesuffix("px"))
        outlines.append(Outline(" ".join(style["d"].split()), fill, stroke, thickness))
    places = [drawer.GetDrawCoords(index) for index in range(mol.GetNumAtoms())]
    return (width, height), outlines, np.array([(place.x, place.y) for place in places])
