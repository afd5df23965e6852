"""Real jobs for the heavier machine-learning libraries. All pass on JAX 0.10.2.

Each needs its library's environment: python tools/survey FOLDER tests
"""

import jax
import jax.numpy as jnp
import numpy as np
from numpy.testing import assert_allclose, assert_array_equal


def test_keras_cnn_fits_saves_and_loads(tmp_path):
    import keras
    from keras import layers

    keras.utils.set_random_seed(0)
    y = np.arange(64) % 2
    x = np.random.default_rng(0).standard_normal((64, 8, 8, 1), np.float32) + 2 * y[:, None, None, None]
    model = keras.Sequential([
        keras.Input((8, 8, 1)), layers.RandomFlip(), layers.Conv2D(4, 3, padding="same"),
        layers.BatchNormalization(momentum=0.5), layers.ReLU(), layers.MaxPooling2D(), layers.Dropout(0.1),
        layers.Flatten(), layers.Dense(2, activation="softmax"),
    ])  # fmt: skip
    model.compile(keras.optimizers.Adam(0.02), "sparse_categorical_crossentropy", metrics=["accuracy"])
    losses = model.fit(x, y, batch_size=16, epochs=5, validation_split=0.25, verbose=0).history["loss"]
    assert losses[-1] < losses[0] / 3
    assert model.evaluate(x, y, verbose=0)[1] > 0.95
    model.save(tmp_path / "cnn.keras")
    again = keras.saving.load_model(tmp_path / "cnn.keras")
    assert_allclose(again.predict(x, verbose=0), model.predict(x, verbose=0), atol=1e-6)


def test_keras_lstm_fits_masked_sequences():
    import keras
    from keras import layers

    keras.utils.set_random_seed(0)
    x = np.random.default_rng(0).integers(1, 5, (64, 6))
    x[::2, 4:] = 0
    y = (x[:, 0] > 2).astype(np.float32)
    model = keras.Sequential([
        keras.Input((6,), dtype="int32"), layers.Embedding(5, 8, mask_zero=True),
        layers.Bidirectional(layers.LSTM(8)), layers.Dense(1, activation="sigmoid"),
    ])  # fmt: skip
    model.compile(keras.optimizers.Adam(0.05), "binary_crossentropy")
    model.fit(x, y, batch_size=32, epochs=12, verbose=0)
    assert_array_equal(model.predict(x, verbose=0)[:, 0] > 0.5, y)


def test_qwix_quantises_a_model():
    import qwix
    from flax import nnx

    x = jnp.asarray(np.random.default_rng(0).standard_normal((8, 16), np.float32))
    model = nnx.Linear(16, 4, rngs=nnx.Rngs(0))
    exact = model(x)
    rule = qwix.QuantizationRule(module_path=".*", weight_qtype="int8", act_qtype="int8")
    rough = qwix.quantize_model(model, qwix.PtqProvider([rule]), x)(x)
    assert 0 < jnp.abs(rough - exact).max() < 0.05


def test_export_round_trip():
    from jax import export

    spec = jax.ShapeDtypeStruct(export.symbolic_shape("batch, 4"), jnp.float32)
    blob = export.export(jax.jit(lambda x: jnp.tanh(x).sum(1)))(spec).serialize()
    x = np.random.default_rng(0).standard_normal((5, 4), np.float32)
    assert_allclose(export.deserialize(blob).call(x), np.tanh(x).sum(1), atol=1e-5)
