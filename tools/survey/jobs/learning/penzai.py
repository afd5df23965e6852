"""Run a small Llama-like transformer on named axes, and differentiate by its parameters."""

import jax
import jax.numpy as jnp
from penzai import pz
from penzai.models.transformer.variants import llamalike_common as llama


def prepare():
    config = llama.LlamalikeTransformerConfig(
        num_kv_heads=2,
        query_head_multiplier=2,
        embedding_dim=32,
        projection_dim=8,
        mlp_hidden_dim=64,
        num_decoder_blocks=1,
        vocab_size=50,
        mlp_variant="swiglu",
        tie_embedder_and_logits=True,
    )
    model, params = pz.unbind_params(llama.build_llamalike_transformer(config, jax.random.key(0)), freeze=True)
    tokens = pz.nx.wrap(jax.random.randint(jax.random.key(1), (8, 16), 0, 50), "batch", "seq")

    def loss(params):
        logits = pz.bind_variables(model, params)(tokens).untag("vocabulary")
        return pz.nx.nmap(jax.nn.logsumexp)(logits).unwrap("batch", "seq").astype(jnp.float32).mean()

    step = jax.jit(jax.value_and_grad(loss))
    return lambda: dict(zip(("loss", "gradient"), step(params)))
