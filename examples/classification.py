"""Helpers of the classification examples: image loading, preprocessing and label output."""

import argparse
import json
import time
from pathlib import Path

import numpy as np
import skimage.data
import skimage.transform
from huggingface_hub import hf_hub_download
from PIL import Image, ImageOps

import qops


def load_photo_argument(description):
    """Load the photo named on the command line, or else "Chelsea" (Stefan van der Walt, CC0)."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("photograph", nargs="?", help="an image file (default: a cat)")
    path = parser.parse_args().photograph
    if path is None:
        return skimage.data.chelsea()
    try:
        with Image.open(path) as photo:
            return np.asarray(ImageOps.exif_transpose(photo).convert("RGB"))
    except OSError as error:
        parser.error(str(error))


def preprocess_photo(photo):
    """Return the center crop of the RGB `photo` as normalized float32 [1, 3, 224, 224]."""
    crop_size = int(min(photo.shape[:2]) * 0.875)
    top, left = ((extent - crop_size) // 2 for extent in photo.shape[:2])
    crop = skimage.transform.resize(
        photo[top : top + crop_size, left : left + crop_size], (224, 224)
    )
    normalized = (crop - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    return normalized.astype(np.float32).transpose(2, 0, 1)[None]


def classify_photo(title, photo, compute_logits):
    """Print the top five labels of `photo`, the median latency and the target."""
    image = preprocess_photo(photo)
    seconds_per_run = []
    for _ in range(50):
        start = time.perf_counter()
        logits = compute_logits(image).ravel()
        seconds_per_run.append(time.perf_counter() - start)
    # timm's repository has no class names, and ResNet-50 has the same ImageNet classes.
    config_path = Path(hf_hub_download("microsoft/resnet-50", "config.json"))
    labels = json.loads(config_path.read_bytes())["id2label"]
    exp_logits = np.exp(logits - logits.max())
    print(f"\n{title}")
    for index in np.argsort(-logits)[:5]:
        print(f"  {exp_logits[index] / exp_logits.sum():6.1%}  {labels[str(index)]}")
    latency_ms, thread_count = np.median(seconds_per_run) * 1e3, qops.get_num_threads()
    print(f"  {latency_ms:.2f} ms on {qops.get_isa()} with {thread_count} thread(s)")
