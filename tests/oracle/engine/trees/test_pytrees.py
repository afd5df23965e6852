"""Pytrees against JAX's, on random trees of every container type."""

import dataclasses
import functools
import pickle
import random
from collections import OrderedDict, defaultdict, namedtuple

import jax
import numpy as np
import pytest

import jiffy
from jiffy import tree_util
from jiffy._engine.trees.flattening import MAX_DEPTH
from jiffy._engine.trees.specialising import specialised_flatten, specialised_unflatten
from jiffy._engine.trees.structure import leaf_paths

Point = namedtuple("Point", "x y")


@dataclasses.dataclass
class Layer:
    weight: object
    name: str = dataclasses.field(metadata={"static": True})


@dataclasses.dataclass(frozen=True)
class Setting:
    value: int


@dataclasses.dataclass
class Box:
    items: list
    label: object

    def tree_flatten(self):
        return self.items, self.label

    @classmethod
    def tree_unflatten(cls, label, items):
        return cls(list(items), label)


@dataclasses.dataclass
class Keyed:
    item: object


for library in (jax.tree_util, tree_util):
    library.register_dataclass(Layer)
    library.register_static(Setting)
    library.register_pytree_node_class(Box)
    library.register_pytree_with_keys(
        Keyed, lambda node, key=library.GetAttrKey: ([(key("item"), node.item)], None), lambda _, items: Keyed(*items)
    )


def random_tree(rng, depth=3):
    if depth == 0 or rng.random() < 0.15:
        return rng.choice([rng.randrange(100), rng.random(), "text", None, Setting(rng.randrange(2))])

    def child():
        return random_tree(rng, depth - 1)

    def children():
        return [child() for _ in range(rng.randrange(4))]

    def pairs():
        return list(zip(rng.sample("abcd", 4), children()))

    makers = [
        children,
        lambda: tuple(children()),
        lambda: dict(pairs()),
        lambda: OrderedDict(pairs()),
        lambda: defaultdict(int, pairs()),
        lambda: Point(child(), child()),
        lambda: Layer(child(), rng.choice("ab")),
        lambda: Box(children(), [rng.randrange(2)]),
        lambda: Keyed(child()),
    ]
    return rng.choice(makers)()


@pytest.mark.parametrize("is_leaf", [None, lambda x: x is None or type(x) is list])
def test_random_trees_behave_as_in_jax(is_leaf):
    rng = random.Random(0)
    for _ in range(300):
        tree = random_tree(rng)
        leaves, ours = jiffy.tree.flatten(tree, is_leaf)
        expected, theirs = jax.tree.flatten(tree, is_leaf)
        assert leaves == expected == jiffy.tree.leaves(tree, is_leaf) == ours.flatten_up_to(tree)
        assert (repr(ours), ours.num_nodes, ours.node_data()) == (repr(theirs), theirs.num_nodes, theirs.node_data())
        assert repr(ours.children()) == repr(theirs.children())
        assert repr(ours.compose(ours)) == repr(theirs.compose(theirs))
        assert repr(ours.unflatten(iter(leaves))) == repr(theirs.unflatten(leaves))
        assert jiffy.tree.map(repr, tree, is_leaf=is_leaf) == jax.tree.map(repr, tree, is_leaf=is_leaf)

        with_paths, again = jiffy.tree.flatten_with_path(tree, is_leaf)
        their_paths = jax.tree.leaves_with_path(tree, is_leaf)
        assert repr(with_paths) == repr(their_paths)
        assert leaf_paths(ours) == [jax.tree_util.keystr(path) for path, _ in their_paths]

        rebuilt = ours.from_node_data_and_children(tree_util.default_registry, ours.node_data(), ours.children())
        for same in (again, rebuilt, pickle.loads(pickle.dumps(ours))):
            assert same == ours and hash(same) == hash(ours)


def test_structures_match_exactly_when_they_do_in_jax():
    rng = random.Random(1)
    trees = [random_tree(rng, 1) for _ in range(70)] + [random_tree(rng, 2) for _ in range(30)]
    for a in trees:
        ours, theirs = jiffy.tree.structure(a), jax.tree.structure(a)
        for b in trees:
            assert (ours == jiffy.tree.structure(b)) == (theirs == jax.tree.structure(b))
            try:
                expected = theirs.flatten_up_to(b)
            except ValueError:
                expected = None
                with pytest.raises(ValueError, match="pytree structure error"):
                    ours.flatten_up_to(b)
            else:
                assert ours.flatten_up_to(b) == expected
            assert specialised_flatten(ours)(b) == expected


def test_generated_code_round_trips():
    rng = random.Random(2)
    for _ in range(200):
        tree = random_tree(rng)
        leaves, treedef = jiffy.tree.flatten(tree)
        assert specialised_flatten(treedef)(tree) == leaves
        assert repr(specialised_unflatten(treedef)(leaves)) == repr(treedef.unflatten(leaves))


def test_generated_code_treats_keys_as_data():
    tree = {"a'\"]\n raise SystemExit #": 1, "{c0}": 2}
    treedef = jiffy.tree.structure(tree)
    assert specialised_unflatten(treedef)(specialised_flatten(treedef)(tree)) == tree


def test_a_mismatch_names_the_path():
    with pytest.raises(ValueError, match=r"\['net'\]\.weight: expected a list of length 1, but got one of length 2"):
        jiffy.tree.map(max, {"net": Layer([1], "a")}, {"net": Layer([1, 2], "a")})


@pytest.mark.parametrize(
    "walk",
    [jiffy.tree.flatten, jiffy.tree.leaves, jiffy.tree.flatten_with_path, functools.partial(jiffy.tree.map, str)],
)
@pytest.mark.parametrize("wrap", [lambda x: [x], lambda x: {"a": x}, Keyed])
def test_depth_is_limited_and_a_cycle_is_an_error(walk, wrap):
    tree = 0
    for _ in range(MAX_DEPTH):
        tree = wrap(tree)
    walk(tree)
    treedef = jiffy.tree.structure(tree)
    assert treedef == jiffy.tree.structure(specialised_unflatten(treedef)(specialised_flatten(treedef)(tree)))
    cycle = []
    cycle += [wrap(cycle), cycle]
    for bad in (wrap(tree), cycle):
        with pytest.raises(RecursionError, match="cycle"):
            walk(bad)


@pytest.mark.parametrize(
    "use",
    [
        lambda tree: tree.reduce(lambda a, b: a - b, [1, (2, 3)]),
        lambda tree: tree.reduce(max, [], None),
        lambda tree: tree.reduce_associative(lambda a, b: (a, b), list(range(7))),
        lambda tree: tree.reduce_associative(max, [], identity=4),
        lambda tree: tree.all({"a": 1, "b": [0]}),
        lambda tree: tree.broadcast((1, 2), ({"a": 0, "b": 0}, [None, 0])),
        lambda tree: tree.transpose(tree.structure([0, 0]), None, [{"a": 1, "b": 2}, {"a": 3, "b": 4}]),
        lambda tree: tree.map_with_path(lambda path, a, b: (str(path[0]), a, b), {"a": 1}, {"a": [2]}),
        lambda tree: len(tree.leaves_with_path([[1, 2], [3]], lambda path, _: len(path) == 1, is_leaf_takes_path=True)),
        lambda tree: tree.structure([1, {"a": 2}]).walk(lambda children, data: (children, data), str, [1, 2]),
        lambda tree: dict(tree.static(default=1, metadata={"a": 2}).metadata),
    ],
)
def test_derived_functions_agree_with_jax(use):
    assert use(jiffy.tree) == use(jax.tree)


def test_partial_is_a_pytree_of_its_own_arguments():
    inner = functools.partial(lambda a, b, c, scale: (a + b + c) * scale, 1)
    bound = tree_util.Partial(inner, 2, scale=3)
    assert jiffy.tree.leaves(bound) == [2, 3]
    doubled = jiffy.tree.map(lambda x: 2 * x, bound)
    assert doubled(10) == 90
    assert jiffy.tree.structure(doubled) == jiffy.tree.structure(tree_util.Partial(inner, 0, scale=0))


def test_keys_match_patterns_and_print():
    ((path, _),) = jiffy.tree.leaves_with_path({"a": [Point(1, None)]})
    match path:
        case (tree_util.DictKey("a"), tree_util.SequenceKey(0), tree_util.GetAttrKey(name)):
            assert name == "x"
        case _:
            pytest.fail(f"{path} did not match")
    assert tree_util.keystr(path, simple=True, separator="/") == "a/0/x"
    assert pickle.loads(pickle.dumps(path)) == path


@pytest.mark.parametrize(
    "error, message, mistake",
    [
        (ValueError, "cannot be", lambda: jiffy.tree.leaves({1: 0, "a": 0})),
        (ValueError, "Too few", lambda: jiffy.tree.structure([1, 2]).unflatten([1])),
        (ValueError, "Too many", lambda: jiffy.tree.structure(1).unflatten([1, 2])),
        (ValueError, "already", lambda: tree_util.register_static(Setting)),
        (ValueError, "missing.*name", lambda: tree_util.register_dataclass(Layer, ["weight"], [])),
        (TypeError, "both", lambda: tree_util.register_dataclass(Layer, ["weight"])),
        (ValueError, "cannot hold arrays", lambda: jiffy.tree.map(max, Box([1], np.ones(2)), Box([1], np.ones(2)))),
    ],
)
def test_mistakes_are_explained(error, message, mistake):
    with pytest.raises(error, match=message):
        mistake()
