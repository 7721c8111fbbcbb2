"""Solids from OpenCascade.

This file imports nothing from polytoken, so that it can also run as a small process of its own, which answers for
each line of JSON whether those extrusions make one solid.
"""

import faulthandler
import json
import os
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from OCP.BRepAlgoAPI import BRepAlgoAPI_Common, BRepAlgoAPI_Cut, BRepAlgoAPI_Fuse
from OCP.BRepBuilderAPI import (
    BRepBuilderAPI_MakeEdge,
    BRepBuilderAPI_MakeFace,
    BRepBuilderAPI_MakeWire,
    BRepBuilderAPI_Transform,
)
from OCP.BRepCheck import BRepCheck_Analyzer
from OCP.BRepGProp import BRepGProp
from OCP.BRepMesh import BRepMesh_IncrementalMesh
from OCP.BRepPrimAPI import BRepPrimAPI_MakePrism
from OCP.collections import List_TopoDS_Shape
from OCP.GC import GC_MakeArcOfCircle
from OCP.gp import gp_Ax2, gp_Circ, gp_Dir, gp_Pln, gp_Pnt, gp_Trsf, gp_Vec
from OCP.GProp import GProp_GProps
from OCP.IFSelect import IFSelect_ReturnStatus
from OCP.Message import Message, Message_Gravity
from OCP.ShapeUpgrade import ShapeUpgrade_UnifySameDomain
from OCP.STEPControl import STEPControl_StepModelType, STEPControl_Writer
from OCP.StlAPI import StlAPI_Writer
from OCP.TopAbs import TopAbs_ShapeEnum
from OCP.TopExp import TopExp_Explorer
from OCP.TopoDS import TopoDS

Shape = Any  # a TopoDS_Shape
# A curve is points in space: a line's two ends, an arc's ends with its middle between them, or [[*centre, radius]].
Loop = Sequence[Sequence[Sequence[float]]]  # anticlockwise about the normal

_BOOLEANS = {"new": BRepAlgoAPI_Fuse, "join": BRepAlgoAPI_Fuse, "cut": BRepAlgoAPI_Cut, "intersect": BRepAlgoAPI_Common}
_LEAST_VOLUME = 1e-6  # in cubic steps
_MESH_ANGLE = 0.1  # radians between neighbouring triangles


def build(extrusions: Sequence[dict[str, Any]]) -> Shape:
    """Return a valid shape with a volume, or raise a `ValueError` that names the extrusion at fault."""
    shape = None
    for number, extrusion in enumerate(extrusions, 1):
        operation, normal, depth = extrusion["operation"], gp_Dir(*extrusion["normal"]), extrusion["depth"]
        with _blamed(f"extrusion {number} ({operation})"):
            faces = [_face(loops, normal) for loops in extrusion["profiles"]]
            prisms = [BRepPrimAPI_MakePrism(face, gp_Vec(normal).Multiplied(depth)).Shape() for face in faces]
            if shape is None and operation in ("cut", "intersect"):
                raise ValueError("there is no material")
            if operation == "intersect" and len(prisms) > 1:  # or each profile would leave a body of its own
                prisms = [_combined("join", prisms[0], prisms[1:])]
            shape, *tools = prisms if shape is None else [shape, *prisms]
            shape = _combined(operation, shape, tools) if tools else shape
            shape = shape if bodies(shape) else None
    with _blamed("the part"):
        if shape is None or volume(shape) < _LEAST_VOLUME:
            raise ValueError("no material is left")
        if not BRepCheck_Analyzer(shape).IsValid():
            raise ValueError("the result is not a valid solid")
    return shape


def finished(shape: Shape, scale: float, shift: Sequence[float]) -> Shape:
    """Return `shape` scaled and then moved, with faces of one surface merged where that leaves it valid."""
    move = gp_Trsf()
    move.SetScaleFactor(scale)
    move.SetTranslationPart(gp_Vec(*shift))
    with _blamed("the part"):
        plain = BRepBuilderAPI_Transform(shape, move, True).Shape()  # a copy, since merging alters its input
        merger = ShapeUpgrade_UnifySameDomain(shape)
        merger.Build()
        merged = BRepBuilderAPI_Transform(merger.Shape(), move, True).Shape()
        return merged if BRepCheck_Analyzer(merged).IsValid() else plain


def volume(shape: Shape) -> float:
    properties = GProp_GProps()
    BRepGProp.VolumeProperties_s(shape, properties)
    return properties.Mass()


def bodies(shape: Shape) -> int:
    count, explorer = 0, TopExp_Explorer(shape, TopAbs_ShapeEnum.TopAbs_SOLID)
    while explorer.More():
        count += 1
        explorer.Next()
    return count


def write_step(shape: Shape, path: str) -> bool:
    levels = [(printer, printer.GetTraceLevel()) for printer in Message.DefaultMessenger_s().Printers()]
    try:
        for printer, _ in levels:  # the writer prints statistics
            printer.SetTraceLevel(Message_Gravity.Message_Fail)
        writer = STEPControl_Writer()
        writer.Transfer(shape, STEPControl_StepModelType.STEPControl_AsIs)
        return writer.Write(path) == IFSelect_ReturnStatus.IFSelect_RetDone
    finally:
        for printer, level in levels:
            printer.SetTraceLevel(level)


def write_stl(shape: Shape, path: str) -> bool:
    BRepMesh_IncrementalMesh(shape, _MESH_ANGLE, True, _MESH_ANGLE)
    writer = StlAPI_Writer()
    writer.ASCIIMode = False
    return writer.Write(shape, path)


@contextmanager
def _blamed(what: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # the kernel's exceptions share no narrower base class
        raise ValueError(f"{what}: {str(error) or type(error).__name__}") from error


def _combined(operation: str, shape: Shape, tools: Sequence[Shape]) -> Shape:
    result = _BOOLEANS[operation]()
    for give, shapes in ((result.SetArguments, [shape]), (result.SetTools, tools)):
        listed = List_TopoDS_Shape()
        for one in shapes:
            listed.Append(one)
        give(listed)
    result.Build()
    if not result.IsDone():
        raise ValueError("the kernel cannot combine it with the part")
    return result.Shape()


def _face(loops: Sequence[Loop], normal: gp_Dir) -> Shape:
    if not all(loops):
        raise ValueError("a loop encloses nothing")
    outline, *holes = (_wire(loop, normal) for loop in loops)
    maker = BRepBuilderAPI_MakeFace(gp_Pln(gp_Pnt(*loops[0][0][0][:3]), normal), outline, False)
    for hole in holes:
        maker.Add(TopoDS.Wire(hole.Reversed()))
    if not BRepCheck_Analyzer(maker.Face()).IsValid():
        raise ValueError("its loops cross, or a hole lies outside its outline")
    return maker.Face()


def _wire(loop: Loop, normal: gp_Dir) -> Shape:
    wire = BRepBuilderAPI_MakeWire()
    for curve in loop:
        points = [gp_Pnt(*point[:3]) for point in curve]
        if len(points) == 1:
            edge = BRepBuilderAPI_MakeEdge(gp_Circ(gp_Ax2(points[0], normal), curve[0][3]))
        else:
            edge = BRepBuilderAPI_MakeEdge(*(points if len(points) == 2 else [GC_MakeArcOfCircle(*points).Value()]))
        wire.Add(edge.Edge())
    return wire.Wire()


def _serve() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # what the kernel prints must not be taken for an answer
    print("ready", file=answers, flush=True)
    for line in sys.stdin:
        seconds, extrusions = json.loads(line)
        faulthandler.dump_traceback_later(seconds, exit=True)  # ends this process, even inside the kernel
        try:
            answer = bodies(build(extrusions)) == 1
        except ValueError:
            answer = False
        faulthandler.cancel_dump_traceback_later()
        print(answer, file=answers, flush=True)


if __name__ == "__main__":
    _serve()
