"""Sketch-and-extrude parts as operations, which decode back to text and to solids."""

from polytoken.tokenizers.cad.program import KINDS
from polytoken.tokenizers.cad.solid import Solid, is_one_solid, to_solid
from polytoken.tokenizers.cad.structure import RELATIONS
from polytoken.tokenizers.cad.tokenizer import cad, to_text

__all__ = ["KINDS", "RELATIONS", "Solid", "cad", "is_one_solid", "to_solid", "to_text"]
