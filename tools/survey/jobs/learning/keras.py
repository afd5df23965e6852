"""Fit a convolutional network with batch normalisation and dropout, and predict."""

import keras
import numpy as np
from keras import layers

keras.config.disable_traceback_filtering()


def prepare():
    keras.utils.set_random_seed(0)
    y = np.arange(128) % 4
    x = np.random.default_rng(0).standard_normal((128, 12, 12, 1), np.float32) + y[:, None, None, None]
    features = [
        layers.Conv2D(8, 3, padding="same", use_bias=False),
        layers.BatchNormalization(),
        layers.Activation("gelu"),
    ]
    head = [layers.AveragePooling2D(2), layers.Dropout(0.1), layers.Flatten(), layers.Dense(4, activation="softmax")]
    model = keras.Sequential([keras.Input((12, 12, 1)), *features, *head])
    model.compile(keras.optimizers.SGD(0.02, momentum=0.9), "sparse_categorical_crossentropy")

    def work():
        losses = model.fit(x, y, batch_size=32, epochs=3, shuffle=False, verbose=0).history["loss"]
        return {"losses": np.float32(losses), "weights": model.get_weights(), "predicted": model.predict(x, verbose=0)}

    return work
