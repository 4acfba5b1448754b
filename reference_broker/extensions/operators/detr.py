"""The forward pass of DETR with ResNet-50 (Carion et al., 2020), as far as its classes.

It is in NumPy because PyTorch would add gigabytes to a broker, for one pass without gradients.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

Array = NDArray[Any]

_MEAN = np.array([0.485, 0.456, 0.406], np.float32)  # of ImageNet's colours
_DEVIATION = np.array([0.229, 0.224, 0.225], np.float32)
_RESNET = "model.backbone.conv_encoder.model"
_BLOCKS = (3, 4, 6, 3)
_LAYERS = 6
_HEADS = 8
_WIDTH = 256
_EPSILON = 1e-5


class Detr:
    def __init__(self, weights: Mapping[str, Array]) -> None:
        self._weights = weights

    def classify(self, image: Array) -> Array:
        """For rows, columns and RGB from 0 to 1: each class's probability, for 100 candidates."""
        features = self._resnet((image - _MEAN) / _DEVIATION)
        rows, columns, depth = features.shape
        places = _positions(rows, columns)
        scene = self._linear("model.input_projection", features.reshape(-1, depth))
        for number in range(_LAYERS):
            layer = f"model.encoder.layers.{number}"
            scene = self._attend(f"{layer}.self_attn", scene, places, scene, places)
            scene = self._feed_forward(layer, scene)
        queries = self._weights["model.query_position_embeddings.weight"]
        found = np.zeros_like(queries)
        for number in range(_LAYERS):
            layer = f"model.decoder.layers.{number}"
            found = self._attend(f"{layer}.self_attn", found, queries, found, queries)
            found = self._attend(f"{layer}.encoder_attn", found, queries, scene, places)
            found = self._feed_forward(layer, found)
        found = self._normalize("model.decoder.layernorm", found)
        return _softmax(self._linear("class_labels_classifier", found))

    def _resnet(self, x: Array) -> Array:
        x = _relu(self._convolve(f"{_RESNET}.conv1", f"{_RESNET}.bn1", x, 2))
        x = _patches(x, 3, 2).max(axis=(3, 4))
        for stage, blocks in enumerate(_BLOCKS, 1):
            for number in range(blocks):
                block = f"{_RESNET}.layer{stage}.{number}"
                stride = 2 if stage > 1 and number == 0 else 1
                y = _relu(self._convolve(f"{block}.conv1", f"{block}.bn1", x, 1))
                y = _relu(self._convolve(f"{block}.conv2", f"{block}.bn2", y, stride))
                y = self._convolve(f"{block}.conv3", f"{block}.bn3", y, 1)
                if number == 0:
                    x = self._convolve(f"{block}.downsample.0", f"{block}.downsample.1", x, stride)
                x = _relu(x + y)
        return x

    def _convolve(self, name: str, batch_norm: str, x: Array, stride: int) -> Array:
        kernel = self._weights[f"{name}.weight"]
        patches = _patches(x, kernel.shape[-1], stride)
        rows, columns = patches.shape[:2]
        y: Array = patches.reshape(rows * columns, -1) @ kernel.reshape(len(kernel), -1).T
        gain, bias, mean, variance = (
            self._weights[f"{batch_norm}.{part}"]
            for part in ("weight", "bias", "running_mean", "running_var")
        )
        scale = gain / np.sqrt(variance + _EPSILON)
        y *= scale
        y += bias - mean * scale
        return y.reshape(rows, columns, -1)

    def _attend(self, name: str, x: Array, x_places: Array, to: Array, to_places: Array) -> Array:
        query, key, value = (
            self._linear(f"{name}.{part}_proj", given)
            .reshape(len(given), _HEADS, -1)
            .swapaxes(0, 1)
            for part, given in (("q", x + x_places), ("k", to + to_places), ("v", to))
        )
        shares = _softmax(query @ key.swapaxes(1, 2) * (_WIDTH // _HEADS) ** -0.5)
        mixed = (shares @ value).swapaxes(0, 1).reshape(len(x), _WIDTH)
        return self._normalize(f"{name}_layer_norm", x + self._linear(f"{name}.out_proj", mixed))

    def _feed_forward(self, layer: str, x: Array) -> Array:
        y = self._linear(f"{layer}.fc2", _relu(self._linear(f"{layer}.fc1", x)))
        return self._normalize(f"{layer}.final_layer_norm", x + y)

    def _linear(self, name: str, x: Array) -> Array:
        weight = self._weights[f"{name}.weight"]
        y: Array = x @ weight.reshape(len(weight), -1).T + self._weights[f"{name}.bias"]
        return y

    def _normalize(self, name: str, x: Array) -> Array:
        x = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + _EPSILON)
        y: Array = x * self._weights[f"{name}.weight"] + self._weights[f"{name}.bias"]
        return y


def _patches(x: Array, size: int, stride: int) -> Array:
    """By row, column and channel: the square around that place, with zeros beyond the edge."""
    if margin := size // 2:
        x = np.pad(x, ((margin, margin), (margin, margin), (0, 0)))
    return sliding_window_view(x, (size, size), axis=(0, 1))[::stride, ::stride]  # type: ignore[call-overload,no-any-return,unused-ignore]


def _positions(rows: int, columns: int) -> Array:
    """Sines and cosines of each place's row, then of its column."""
    wavelengths = 10_000 ** (np.arange(_WIDTH // 4) / (_WIDTH // 4))
    shares = (np.indices((rows, columns)).reshape(2, -1).T + 1) / (rows, columns)
    angles = 2 * np.pi * shares[..., None] / wavelengths
    waves: Array = np.stack((np.sin(angles), np.cos(angles)), axis=-1)
    return waves.reshape(-1, _WIDTH).astype(np.float32)


def _relu(x: Array) -> Array:
    np.maximum(x, 0, out=x)
    return x


def _softmax(x: Array) -> Array:
    powers = np.exp(x - x.max(-1, keepdims=True))
    shares: Array = powers / powers.sum(-1, keepdims=True)
    return shares
