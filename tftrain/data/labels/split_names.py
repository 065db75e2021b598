"""The words by which data sets name their splits."""

import re

# What data sets call each split, in order of preference.
SPLIT_NAMES = {
    "train": ("train", "training"),
    "eval": ("val", "valid", "validation", "eval", "test", "testing"),
}
TEST_NAMES = ("test", "testing")  # Competitions publish this split without its labels.

_VARIANTS = {"trainval": "train", "validate": "val"}
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_JOINED_ENDING = re.compile(r"(list|set|data|images)$")


def words_in(name: str) -> list[str]:
    """Returns a name's words in lower case. seg_train, Train2017 and trainlist all have "train"."""
    return [_JOINED_ENDING.sub("", word.lower()) or word.lower() for word in _WORD.findall(name)]


def splits_in(name: str) -> set[str]:
    """Returns the splits, of "train" and "eval", for which a name has a word."""
    words = set(words_in(name))
    words |= {_VARIANTS[word] for word in words if word in _VARIANTS}
    return {split for split, names in SPLIT_NAMES.items() if words.intersection(names)}


def is_split_name(name: str) -> bool:
    """Whether the whole name is that of a split."""
    return any(name.lower() in names for names in SPLIT_NAMES.values())
