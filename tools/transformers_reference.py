"""Records what transformers' ViT, DINOv2 and VideoMAE compute, for tests that then need none.

Usage, in an environment with torch and transformers:
    python tools/transformers_reference.py

It writes tests/data/transformers_reference.json. Of a random network it stores the config.json and
the names and shapes that `save_pretrained` wrote, from which `seeded_weights` makes it again.
"""

import json
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from torch_reference import CLASSES, FOLDER, seeded_pixels, seeded_weights

FILE = FOLDER / "transformers_reference.json"

_DECIMALS = 5
_TINY = {"hidden_size": 24, "num_hidden_layers": 2, "num_attention_heads": 3, "num_labels": CLASSES}
_IMAGES = _TINY | {"image_size": 16, "patch_size": 4}
_CLIPS = _IMAGES | {"intermediate_size": 40, "num_frames": 4}
_IMAGE_SIZES = ((16, 16), (8, 24))
_CLIP_SIZES = ((4, 16, 16),)  # transformers takes no other.
# Each network's class, its config's class and settings, and the sizes of its inputs.
_RANDOM: dict[str, tuple[str, str, dict[str, Any], Any]] = {
    "vit": (
        "ViTForImageClassification",
        "ViTConfig",
        _IMAGES | {"intermediate_size": 40},
        _IMAGE_SIZES,
    ),
    "dinov2": (
        "Dinov2ForImageClassification",
        "Dinov2Config",
        _IMAGES | {"qkv_bias": False},
        _IMAGE_SIZES,
    ),
    "dinov2_gated": (
        "Dinov2ForImageClassification",
        "Dinov2Config",
        _IMAGES | {"use_swiglu_ffn": True},
        _IMAGE_SIZES,
    ),
    "videomae": ("VideoMAEForVideoClassification", "VideoMAEConfig", _CLIPS, _CLIP_SIZES),
    "videomae_first": (
        "VideoMAEForVideoClassification",
        "VideoMAEConfig",
        _CLIPS | {"use_mean_pooling": False},
        _CLIP_SIZES,
    ),
}
PREPROCESSING = {"image_mean": [0.3, 0.4, 0.5], "image_std": [0.2, 0.3, 0.4]}  # Of the random ones.


def size_name(size: Sequence[int]) -> str:
    """Returns an input's size as the key data.crop takes it, after any number of frames."""
    return ",".join(map(str, size))


def _outputs(model: Any, sizes: Sequence[Sequence[int]], preprocessing: dict[str, Any]) -> Any:
    """Returns, for each size, the logits or else DINOv2's features of `seeded_pixels`."""
    import torch

    by_size = {}
    for size in sizes:
        pixels = seeded_pixels((1, *size, 3)) / 255
        pixels = (pixels - preprocessing["image_mean"]) / preprocessing["image_std"]
        inputs = torch.tensor(np.moveaxis(pixels, -1, -3)).float()
        options = {"interpolate_pos_encoding": True} if model.config.model_type == "vit" else {}
        with torch.no_grad():
            output = model.eval()(inputs, **options)
        if "logits" in output:
            values = output.logits
        else:
            tokens = output.last_hidden_state
            values = torch.cat([tokens[:, 0], tokens[:, 1:].mean(1)], dim=1)
        by_size[size_name(size)] = values.double().numpy().round(_DECIMALS).tolist()
    return by_size


def _saved_record(model: Any, sizes: Sequence[Sequence[int]]) -> dict[str, Any]:
    """Has transformers save a model, puts seeded weights in that file, and has it load them."""
    import safetensors.numpy

    with tempfile.TemporaryDirectory() as folder:
        model.save_pretrained(folder)
        file = Path(folder, "model.safetensors")
        saved = safetensors.numpy.load_file(file)
        shapes = {name: list(array.shape) for name, array in saved.items()}
        safetensors.numpy.save_file(seeded_weights(shapes), file, {"format": "pt"})
        outputs = _outputs(type(model).from_pretrained(folder), sizes, PREPROCESSING)
        config = json.loads(Path(folder, "config.json").read_text())
    return {"config": config, "shapes": shapes, "outputs": outputs}


def _state_dict_record(model: Any, sizes: Sequence[Sequence[int]]) -> dict[str, Any]:
    """A state dict has other names than a saved file."""
    import torch

    shapes = {name: list(value.shape) for name, value in model.state_dict().items()}
    weights = seeded_weights(shapes)
    model.load_state_dict({name: torch.tensor(value) for name, value in weights.items()})
    return {"shapes": shapes, "outputs": _outputs(model, sizes[:1], PREPROCESSING)}


def main() -> None:
    """Writes the reference."""
    import huggingface_hub
    import transformers

    reference = {}
    for name, (model_class, config_class, settings, sizes) in _RANDOM.items():
        model = getattr(transformers, model_class)(getattr(transformers, config_class)(**settings))
        saved = _saved_record(model, sizes)
        reference[name] = saved
        reference[f"{name}_state_dict"] = saved | _state_dict_record(model, sizes)
    published = {
        "facebook/dinov2-small": (transformers.Dinov2Model, ((518, 518), (224, 224), (112, 70))),
        "google/vit-base-patch16-224": (
            transformers.ViTForImageClassification,
            ((224, 224), (96, 64)),
        ),
    }
    for name, (kind, sizes) in published.items():
        file = Path(huggingface_hub.hf_hub_download(name, "preprocessor_config.json"))
        outputs = _outputs(kind.from_pretrained(name), sizes, json.loads(file.read_text()))
        reference[name] = {"outputs": outputs}
    FILE.write_text(json.dumps(reference) + "\n")


if __name__ == "__main__":
    main()
