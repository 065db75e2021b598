"""The `data.*` keys in a form that is cheap enough to read for every example."""

import types

from ml_collections import ConfigDict


def plain_settings(data: ConfigDict) -> types.SimpleNamespace:
    """Returns the keys as ordinary attributes.

    A look-up in a ConfigDict, frozen or not, takes tens of times as long. With tiny examples,
    the look-ups would cost as much as the pixels do.
    """
    return types.SimpleNamespace(**data.to_dict())
