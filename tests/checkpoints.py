"""Tiny random transformers as folders, such as transformers' `save_pretrained` writes."""

import json

import safetensors.numpy
from torch_reference import seeded_weights
from transformers_reference import FILE, PREPROCESSING

REFERENCE = json.loads(FILE.read_text())


def save_pretrained(folder, name, shards=1, **settings):
    """Writes one of the reference's networks. `settings` override those of its config.json."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(REFERENCE[name]["config"] | settings))
    (folder / "preprocessor_config.json").write_text(json.dumps(PREPROCESSING))
    weights = seeded_weights(REFERENCE[name]["shapes"])
    if shards == 1:
        safetensors.numpy.save_file(weights, folder / "model.safetensors")
        return folder
    weight_map = {}
    for number in range(shards):
        file = f"model-{number + 1:05d}-of-{shards:05d}.safetensors"
        part = dict(list(weights.items())[number::shards])
        safetensors.numpy.save_file(part, folder / file)
        weight_map |= dict.fromkeys(part, file)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": weight_map}))
    return folder
