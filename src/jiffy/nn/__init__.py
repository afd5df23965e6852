"""Activations, normalisers and attention for neural networks."""

from jiffy._engine.core.lazy import lazy_attributes as _lazy_attributes

__getattr__, __dir__ = _lazy_attributes(
    globals(),
    "initializers",
    {
        "nn._activations": "celu elu gelu glu hard_sigmoid hard_silu hard_swish=hard_silu hard_tanh identity "
        "leaky_relu log1mexp log_sigmoid mish relu relu6 selu sigmoid silu soft_sign softplus sparse_plus "
        "sparse_sigmoid squareplus swish=silu",
        "nn._attention": "dot_product_attention",
        "nn._scaled_products": "scaled_dot_general scaled_matmul",
        "nn._normalising": "log_softmax logmeanexp logsumexp one_hot softmax standardize",
        "numpy": "tanh",
    },
)
__all__ = [name for name in __dir__() if not name.startswith("_")]
