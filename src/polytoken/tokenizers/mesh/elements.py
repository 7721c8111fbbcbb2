"""Which token each part of a surface belongs to, and how the tokens are related."""

from dataclasses import dataclass

import numpy as np

from polytoken.tokenizers.mesh import RELATIONS
from polytoken.tokenizers.mesh.hinges import Hinges
from polytoken.tokenizers.mesh.welding import Surface
from polytoken.tokenizers.points import WINDOW, grouping, space


@dataclass(frozen=True, kw_only=True)
class Division:
    """A surface divided among N tokens."""

    centres: np.ndarray  # [N, 3]
    source: np.ndarray  # [N] the input's triangle or vertex at each centre, or [N, 2] the vertices of its edge
    sizes: np.ndarray  # [N] the elements of each token
    face_owners: np.ndarray  # [F, 1 or 3] the tokens that share each face equally
    side_owners: np.ndarray  # [3F, 1 or 2] and each side
    input_owners: np.ndarray  # the token of each of the input's triangles, vertices or edges; -1 for none


def divide(surface: Surface, hinges: Hinges, element: str, max_tokens: int, triangles: int) -> Division:
    """Give each element a token or, if there are more than `max_tokens`, each patch of them."""
    originals = np.flatnonzero(surface.welded >= 0)
    originals = originals[np.unique(surface.welded[originals], return_index=True)[1]]  # each vertex's first copy
    if element == "face":
        places, source = surface.vertices[surface.faces].mean(1), surface.triangles
        of_faces = np.arange(len(places))[:, None]
        of_sides, of_input = of_faces.repeat(3, axis=0), np.full(triangles, -1)
        of_input[source] = np.arange(len(places))
    elif element == "vertex":
        places, source = surface.vertices, originals
        of_faces, of_sides, of_input = surface.faces, np.column_stack([hinges.starts, hinges.ends]), surface.welded
    else:
        ends = np.empty((hinges.edges.max() + 1, 2), np.intp)
        ends[hinges.edges] = np.column_stack([hinges.starts, hinges.ends])
        places, source = surface.vertices[ends].mean(1), np.sort(originals[ends], axis=1)
        of_faces, of_sides, of_input = hinges.edges.reshape(-1, 3), hinges.edges[:, None], np.lexsort(source.T[::-1])

    centres = owners = np.arange(len(places))
    if len(places) > max_tokens:
        centres, owners = grouping.partition(places, max_tokens)
    if len(centres) > WINDOW:
        order = space.curve_order(places[centres])
        centres, owners = centres[order], order.argsort()[owners]
    return Division(
        centres=places[centres],
        source=source[centres],
        sizes=np.bincount(owners),
        face_owners=owners[of_faces],
        side_owners=owners[of_sides],
        input_owners=np.append(owners, -1)[of_input],
    )


def relate(division: Division, hinges: Hinges, element: str) -> tuple[np.ndarray, np.ndarray]:
    """Return edges [2, E] and their kinds. Patches have every kind that joins their elements."""
    own, count = division.side_owners[:, 0], len(division.centres)
    kinds, material_borders = hinges.kinds, hinges.material_borders
    if element == "face":
        other = np.where(hinges.across < 0, own, division.face_owners[hinges.across, 0])
    elif element == "vertex":
        other = division.side_owners[:, 1]
    else:
        other = division.face_owners[:, [1, 2, 0]].ravel()
        kinds, material_borders = np.full(len(own), RELATIONS.index("same face")), np.zeros(len(own), bool)
    apart = own != other
    own, other, kinds = own[apart], other[apart], kinds[apart]
    pairs = np.stack([own * count + other, other * count + own]) * len(RELATIONS)
    marked = pairs[:, material_borders[apart]] + RELATIONS.index("material border")
    keys = np.sort(np.concatenate([pairs + kinds, marked], axis=None))
    pairs, kinds = np.divmod(keys[np.diff(keys, prepend=-1) > 0], len(RELATIONS))
    return np.stack(np.divmod(pairs, count)).astype(np.int32), kinds.astype(np.uint8)
