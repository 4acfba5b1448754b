"""The object detector DETR with ResNet-50 (Carion et al., 2020), run by transformers."""

from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from transformers import DetrConfig, DetrForObjectDetection
from transformers.utils import logging
from transformers.utils.constants import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD

_COCO_CLASSES = 91
_PERSON = 1
_CONFIDENCE = 0.9

# The published weights name the ResNet's layers as timm does. Under the names of the ResNet in
# transformers they load without timm and torchvision.
_RESNET_NAMES = {
    r"model\.conv1\.": "model.embedder.embedder.convolution.",
    r"model\.bn1\.": "model.embedder.embedder.normalization.",
} | {
    rf"layer{stage + 1}\.(\d+)\.{old}\.": rf"encoder.stages.{stage}.layers.\1.{new}."
    for stage in range(4)
    for old, new in (
        ("downsample.0", "shortcut.convolution"),
        ("downsample.1", "shortcut.normalization"),
        *((f"conv{n + 1}", f"layer.{n}.convolution") for n in range(3)),
        *((f"bn{n + 1}", f"layer.{n}.normalization") for n in range(3)),
    )
}


def count_people(image: NDArray[np.float32], folder: Path) -> int:
    """`folder` has the weights."""
    pixels = torch.from_numpy(image)
    pixels = (pixels - torch.tensor(IMAGENET_DEFAULT_MEAN)) / torch.tensor(IMAGENET_DEFAULT_STD)
    detector = _detector(folder)
    with torch.inference_mode():
        [logits] = detector(pixel_values=pixels.permute(2, 0, 1)[None]).logits
    return int((logits.softmax(-1)[:, _PERSON] > _CONFIDENCE).sum())


@cache
def _detector(folder: Path) -> Any:
    logging.disable_progress_bar()
    logging.set_verbosity_error()
    detector, report = DetrForObjectDetection.from_pretrained(
        folder,
        # Given here, so that a folder needs nothing but the weights.
        config=DetrConfig(use_timm_backbone=False, num_labels=_COCO_CLASSES),
        key_mapping=_RESNET_NAMES,
        use_safetensors=True,
        output_loading_info=True,
    )
    if report["missing_keys"]:  # these would be random, and so would the counts
        raise ValueError(f"{folder} does not hold the weights of DETR with ResNet-50")
    return detector
