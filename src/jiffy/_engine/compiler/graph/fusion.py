"""Deciding which nodes are stored. Every other node is computed inside the kernel that reads it.

The walk goes from results to inputs and tracks, for each node, the places where it would be evaluated and how often.
A node is stored when inlining it would repeat work that costs more than a trip through memory.
"""

from collections.abc import Sequence
from typing import Any

from jiffy._engine.base import Shape
from jiffy._engine.compiler.graph.nodes import COPY, SAME_WORDS, ArrayNode, Node, Operation, Region
from jiffy._engine.kernel.folds import UNROLLED_FOLD
from jiffy._engine.kernel.forms import Contraction, Pointwise, Reduction, View, Writer
from jiffy._engine.primitives.basic.cumulative import Cumulative
from jiffy._engine.primitives.basic.views import concatenate_p, joins_in_one_loop, transpose_p
from jiffy._engine.topology.target import Target

CHEAP_OPERATIONS, CHEAP_READS = 4, 2  # Recomputing this much beats storing and loading it.
MOST_PLACES = 4  # Each place is another copy of the code.
DEEPEST_EXPRESSION = 64  # Also cuts a long unrolled loop into pieces that are alike, and so are compiled once.
PRODUCT_READS = 1 << 16  # A product counts as reading its operands so often that any which computes is stored.
FEWEST_SEAMED, MOST_SEAMS = 1024, 4  # Each seam is another copy of the code, which only a large array repays.
OVERLAP = 1.3  # Ragged blocks overlap their neighbours, which repeats less work than storing would add.
SHORT_AXIS = 4  # Such a last axis is unrolled, so a value broadcast along it is still computed once.

Places = dict[Any, int]  # Evaluations per call, for each way in which a stored node reaches this one.


def register_limit(region: Region) -> int:
    return region.target.register_elements_in_loops if region.runs > 1 else region.target.register_elements


def terms(node: ArrayNode) -> int:
    return node.form.terms(*[arg.aval for arg in node.args], **node.params) if type(node.form) is Reduction else 1


def fits_registers(node: ArrayNode) -> bool:
    size = node.aval.size
    return size <= register_limit(node.region) and (
        size == 1 or size * terms(node) <= node.region.target.register_terms
    )


def has_elements(node: ArrayNode) -> bool:
    """Whether the node is computed one element at a time, rather than region by region."""
    kind = type(node.form)
    if kind is not Writer:
        return kind is not Contraction
    may_be_shared = node.form.updates and node.region.level < node.region.depth  # Other threads have the rest of it.
    return node.form.element is not None and fits_registers(node) and not may_be_shared


def _can_inline(node: ArrayNode) -> bool:
    return node.form is not None and has_elements(node) and terms(node) <= UNROLLED_FOLD


def _cheap_nodes(nodes: Sequence[ArrayNode]) -> dict[ArrayNode, tuple[int, frozenset[ArrayNode]]]:
    """The nodes that are cheap to recompute, with the operations and the full-size reads that it takes."""
    cheap: dict[ArrayNode, tuple[int, frozenset[ArrayNode]]] = {}
    for node in nodes:
        form = node.form
        if type(form) is not Pointwise and (type(form) is not View or form.irregular or node.primitive is SAME_WORDS):
            continue
        operations, size = form.cost if type(form) is Pointwise else 0, node.aval.size
        reads: set[ArrayNode] = set()
        for arg in node.args:
            if arg.aval.size < size:
                continue
            if arg in cheap:
                operations += cheap[arg][0]
                reads |= cheap[arg][1]
            elif len(arg.users) == 1 and type(arg.form) is Pointwise:
                operations += CHEAP_OPERATIONS + 1  # Better to store this node than the one below it.
            else:
                reads.add(arg)
        if operations <= CHEAP_OPERATIONS and len(reads) <= CHEAP_READS:
            cheap[node] = operations, frozenset(reads)
    return cheap


def _widens_much(node: ArrayNode, reads: frozenset[ArrayNode]) -> bool:
    """Whether a large node comes from narrower or smaller ones. Even in a loop, remaking it beats loading it."""
    narrow = sum(read.aval.dtype.itemsize for read in reads)
    return node.aval.size >= node.region.target.large_elements and narrow < node.aval.dtype.itemsize


def _worth_remaking(nodes: Sequence[Node], target: Target) -> set[ArrayNode]:
    """The large nodes that come of narrower ones by work which the target does sooner than it would store them."""
    found: dict[ArrayNode, frozenset[ArrayNode]] = {}  # With each, its operations and what those read.
    for node in nodes if target.remade_operations else ():
        if type(node) is Operation and type(node.form) is Pointwise and node.aval.size >= target.large_elements:
            large = [arg for arg in node.args if arg.aval.size == node.aval.size]
            members = frozenset([node]).union(*[found.get(arg, [arg]) for arg in large])
            reads = [x for x in members if x is not node and x not in found]
            width = 4 if node.aval.dtype.kind == "b" else node.aval.dtype.itemsize  # A test goes with what it tests.
            is_wider = width >= 4 and 0 < sum(x.aval.dtype.itemsize for x in reads) < width
            if is_wider and sum(x.form.cost for x in members.difference(reads)) <= target.remade_operations:
                found[node] = members
    return set(found)


def choose_stored(top: Region) -> None:
    nodes = list(top.walk())
    cheap = _cheap_nodes([node for node in nodes if type(node) is Operation])
    widening = {node for node, (_, reads) in cheap.items() if _widens_much(node, reads)}
    remade = _worth_remaking(nodes, top.target)
    places: dict[ArrayNode, Places] = {}
    depths: dict[ArrayNode, int] = {}
    deepest_user: dict[ArrayNode, int] = {}
    by_words: dict[ArrayNode, Operation] = {}  # Those that a reader would not take along their rows, with that reader.
    for result in top.results:
        result.base.stored = True
    for node in reversed(nodes):
        if type(node) is not Operation:
            for needed in (*node.args, *(x for region in node.regions for x in region.results)):
                needed.base.stored = True
            continue
        form = node.form
        own, depth = node.aval.size * node.region.runs, depths.pop(node, 0)
        reached, level = places.pop(node, {}), deepest_user.pop(node, node.region.level)
        if not node.stored and node.base is node:
            node.cut = depth >= DEEPEST_EXPRESSION
            in_inner_region = level > node.region.level
            node.stored = (
                node.cut
                or node.primitive is COPY
                or (node in by_words and _prefers_rows(node, by_words[node]))
                or (
                    (in_inner_region or not _joins_its_readers(node, reached))
                    and not (
                        node in widening and len(reached) <= MOST_PLACES and sum(reached.values()) < PRODUCT_READS * own
                    )
                    and not (node in remade and not in_inner_region and sum(reached.values()) <= MOST_PLACES * own)
                    and _worth_storing(node, reached, own, node in cheap, in_inner_region)
                )
            )
        if node.stored:
            reached, depth, level = {node: own}, 0, node.region.level
        elif type(form) is not View and node not in cheap and not (type(form) is Writer and not has_elements(node)):
            reached = {place: min(count, own) for place, count in reached.items()}
        if not reached:
            continue
        repeats = PRODUCT_READS if type(form) is Contraction else terms(node)
        if getattr(form, "updates", False) and not has_elements(node) and type(node.args[0].base.form) is not View:
            node.args[0].base.stored = True
        for arg in node.args if getattr(form, "reads_memory", False) or node.primitive is SAME_WORDS else ():
            arg.base.stored = True
        if top.target.vector_bytes and _reads_by_words(node):
            by_words[node.args[0]] = node
        elif node in by_words and not node.stored and type(form) in (Pointwise, View):
            by_words.update(dict.fromkeys(node.args, by_words[node]))
        in_one_loop = node.primitive is concatenate_p and joins_in_one_loop([arg.aval for arg in node.args])
        for position, arg in enumerate(node.args):
            theirs = places.setdefault(arg, {})
            aligned = type(form) is Pointwise and arg.aval.shape == node.aval.shape
            route = arg.aval.shape if type(form) is Pointwise else (node, 0 if in_one_loop else position)
            # A region reads each of its elements once. Indices are scalars, or are read once for each window.
            read_once = (type(form) is Writer and (node.stored or has_elements(node))) or (
                type(form) is View and position > 0
            )
            read_once |= type(form) is Contraction and not form.windows and arg in widening  # As it is packed.
            for place, count in reached.items():
                count = min(count * repeats, arg.aval.size * node.region.runs) if read_once else count * repeats
                if len(theirs) <= MOST_PLACES:
                    theirs[place if aligned else hash((place, route))] = count
            depths[arg] = max(depths.get(arg, 0), depth + 1)
            deepest_user[arg] = max(deepest_user.get(arg, 0), level)


def _reads_by_words(node: Operation) -> bool:
    """Whether it is large, and reads its operand down the columns or runs along the rows one element after another."""
    if node.primitive is transpose_p:
        return node.aval.size >= FEWEST_SEAMED and node.params["permutation"][-1] != node.aval.ndim - 1
    is_along_rows = isinstance(node.primitive, Cumulative) and node.params["axis"] == node.aval.ndim - 1
    return is_along_rows and node.aval.size >= FEWEST_SEAMED


def _prefers_rows(node: Operation, reader: Operation) -> bool:
    """Whether it is a lookup of whole rows ahead of a transpose, or a costly function ahead of a running total."""
    if reader.primitive is not transpose_p:
        return type(node.form) is Pointwise and node.form.cost > 2 * CHEAP_OPERATIONS
    row = node.args[0].aval.shape[-1:] if type(node.form) is View and node.form.irregular else ()
    return node.aval.shape[-1:] == row > (2 * SHORT_AXIS,)


def vector_axis(shape: Shape) -> int:
    """The axis that the innermost loop over a stored node will run along."""
    long_axes = [axis for axis, length in enumerate(shape) if length > 1]
    return long_axes[-2 if len(long_axes) > 1 and shape[long_axes[-1]] <= SHORT_AXIS else -1]


def _joins_its_readers(node: Operation, reached: Places) -> bool:
    """Whether a large pad or roll is left to the elementwise kernels that read it. If so, they are given its seams."""
    if (
        getattr(node.form, "seams", None) is None
        or node.aval.size < FEWEST_SEAMED
        or not node.region.target.vector_bytes
    ):
        return False
    if not 0 < len(reached) <= 2 or not all(
        type(place) is Operation and type(place.form) is Pointwise for place in reached
    ):
        return False
    if node.primitive is concatenate_p:
        is_free = all(arg.form is None or type(arg.form) is View and not arg.form.irregular for arg in node.args)
    else:
        is_free = node.aval.size <= 2 * node.args[0].aval.size
    axis = vector_axis(node.aval.shape)
    found = node.form.seams(axis, *[arg.aval for arg in node.args], **node.params) if is_free else None
    if found is None:
        return False
    seams = {seam for seam in found if 0 < seam < node.aval.shape[axis]}
    if (
        any(len(place.seams | seams) > MOST_SEAMS for place in reached)
        or seams
        and node.aval.shape[axis] < 8 * MOST_SEAMS
    ):
        return False
    for place in reached:
        place.seams |= seams
    return True


def _worth_storing(node: ArrayNode, reached: Places, own: int, is_cheap: bool, read_in_inner_region: bool) -> bool:
    if not _can_inline(node):
        return True
    evaluations, form = sum(reached.values()), node.form
    if type(form) is View and not form.irregular:
        return node.primitive is transpose_p and read_in_inner_region and evaluations > 2 * own
    if read_in_inner_region or len(reached) > MOST_PLACES:
        return True
    if type(form) is Writer:  # Joining is free only where each index is a constant.
        return not all(_unrolled(user) for user in node.users) or len(reached) > 1 or evaluations > own
    if evaluations <= own * OVERLAP:
        return False
    if is_cheap and not fits_registers(node):
        return evaluations > MOST_PLACES * own
    return not (
        len(reached) == 1 and node.aval.size >= node.region.target.large_elements and evaluations <= SHORT_AXIS * own
    )


def _unrolled(node: Node) -> bool:
    return type(node) is Operation and type(node.form) is Pointwise and fits_registers(node)
