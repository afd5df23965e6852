"""The part of `cuda.bindings.driver` that jiffy uses, with its signatures in CUDA 13 or, if `MAJOR` is 12, in that."""

from __future__ import annotations

import enum
from functools import wraps
from types import SimpleNamespace

from gpu_simulator import hardware
from gpu_simulator.hardware import CARDS, STREAMS, Condition, CUDARuntimeError, Graph, current

MAJOR, DRIVER_VERSION = 13, 13000

CUstreamCaptureMode = enum.IntEnum("CUstreamCaptureMode", {"CU_STREAM_CAPTURE_MODE_THREAD_LOCAL": 1})
CUgraphNodeType = enum.IntEnum("CUgraphNodeType", {"CU_GRAPH_NODE_TYPE_CONDITIONAL": 13})
CUgraphConditionalNodeType = enum.IntEnum(
    "CUgraphConditionalNodeType", {"CU_GRAPH_COND_TYPE_IF": 0, "CU_GRAPH_COND_TYPE_WHILE": 1}
)
CUstreamUpdateCaptureDependencies_flags = enum.IntEnum(
    "CUstreamUpdateCaptureDependencies_flags", {"CU_STREAM_SET_CAPTURE_DEPENDENCIES": 1}
)


class CUgraphNodeParams:
    def __init__(self):
        self.type, self.conditional = None, SimpleNamespace()


def _with_status(function):
    @wraps(function)
    def call(*args):
        try:
            return 0, *(function(*args) or ())
        except CUDARuntimeError as error:
            return (error.status,)

    return call


def _with_edges_from_13(place):
    def decorate(function):
        @wraps(function)
        def call(*args):
            return function(*args) if MAJOR >= 13 else function(*args[:place], None, *args[place:])

        return call

    return decorate


@_with_status
def cuDriverGetVersion():
    return [DRIVER_VERSION]


@_with_status
def cuDevicePrimaryCtxGetState(dev):
    return 0, int(CARDS[dev].has_context)


@_with_status
def cuCtxGetCurrent():
    return [current()]


@_with_status
def cuGraphCreate(flags):
    return [Graph()]


@_with_status
def cuStreamBeginCaptureToGraph(hStream, hGraph, dependencies, dependencyData, numDependencies, mode):
    assert not hGraph.nodes and not numDependencies and type(mode) is CUstreamCaptureMode
    STREAMS[hStream].start_capture(hGraph)


@_with_status
def cuStreamEndCapture(hStream):
    return [STREAMS[hStream].stop_capture()]


@_with_status
def cuStreamGetCaptureInfo(hStream):
    stream = STREAMS[hStream]
    last = list(stream.last_nodes)
    return 1, 0, stream.capture, last, *([[None] * len(last)] if MAJOR >= 13 else []), len(last)


@_with_status
@_with_edges_from_13(2)
def cuStreamUpdateCaptureDependencies(hStream, dependencies, dependencyData, numDependencies, flags):
    assert len(dependencies) == numDependencies and flags == 1
    STREAMS[hStream].last_nodes = list(dependencies)


@_with_status
def cuGraphConditionalHandleCreate(hGraph, ctx, defaultLaunchValue, flags):
    assert DRIVER_VERSION >= 12040 and not flags
    hGraph.conditions.append(condition := Condition(hGraph, ctx))
    return [condition]


@_with_status
@_with_edges_from_13(2)
def cuGraphAddNode(hGraph, dependencies, dependencyData, numDependencies, nodeParams):
    given, body = nodeParams.conditional, Graph()
    condition, repeats = given.handle, given.type is CUgraphConditionalNodeType.CU_GRAPH_COND_TYPE_WHILE
    assert nodeParams.type is CUgraphNodeType.CU_GRAPH_NODE_TYPE_CONDITIONAL
    assert given.size == 1, "Other sizes need a later driver."
    assert dependencies == hGraph.nodes[-1:] and len(dependencies) == numDependencies
    if condition.has_node or condition.graph is not hGraph or condition.card is not given.ctx:
        raise CUDARuntimeError(hardware.INVALID_VALUE)

    def node():
        while condition.take():
            body.run()
            if not repeats:
                break

    condition.has_node, given.phGraph_out = True, [body]
    hGraph.nodes.append(node)
    hGraph.bodies.append(body)
    return [node]


def _is_complete(graph):
    return all(condition.has_node for condition in graph.conditions) and all(map(_is_complete, graph.bodies))


@_with_status
def cuGraphInstantiate(hGraph, flags):
    if not _is_complete(hGraph):
        raise CUDARuntimeError(hardware.INVALID_VALUE)
    return [SimpleNamespace(graph=hGraph)]


@_with_status
def cuGraphLaunch(hGraphExec, hStream):
    assert STREAMS[hStream].card is current()
    STREAMS[hStream].launch(hGraphExec.graph)


@_with_status
def cuGraphExecDestroy(hGraphExec):
    del hGraphExec.graph


@_with_status
def cuGraphDestroy(hGraph):
    """The instance that was made from it is not affected."""
