"""A graph network with attention over a padded batch of graphs, and its gradient."""

import jax
import jax.numpy as jnp
import jraph
import numpy as np


def loss(weights, graphs):
    def layer(name):
        return jraph.concatenated_args(lambda x: jnp.tanh(x @ weights[name]))

    network = jraph.GraphNetwork(
        layer("edge"),
        layer("node"),
        layer("global"),
        attention_logit_fn=lambda edges, *_: edges.sum(1, keepdims=True),
        attention_reduce_fn=jnp.multiply,
    )
    return (network(network(graphs)).globals * jraph.get_graph_padding_mask(graphs)[:, None]).mean()


def prepare():
    rng = np.random.default_rng(0)

    def graph(nodes, edges):
        features = [rng.standard_normal((count, 16), np.float32) for count in (nodes, edges, 1)]
        receivers, senders = rng.integers(0, nodes, (2, edges), np.int32)
        return jraph.GraphsTuple(*features[:2], receivers, senders, features[2], np.array([nodes]), np.array([edges]))

    graphs = jraph.pad_with_graphs(jraph.batch_np([graph(20 + n, 80) for n in range(16)]), 512, 1400, 18)
    widths = {"edge": 64, "node": 64, "global": 48}
    weights = {name: 0.03 * rng.standard_normal((width, 16), np.float32) for name, width in widths.items()}
    step = jax.jit(jax.value_and_grad(loss))
    return lambda: dict(zip(("loss", "gradient"), step(weights, graphs)))
