"""Finds the model's network among a source's arrays, under whatever prefix it was saved."""

import collections
import dataclasses
import re
from collections.abc import Iterator, Mapping
from typing import Any

from tftrain.errors import InputError, abbreviate
from tftrain.weights.contents import Contents
from tftrain.weights.resnet_names import FAMILIES, is_head

SELECTOR = "#"  # As in checkpoint.pth#teacher.

_SEPARATORS = "./"
# What DataParallel, torch.compile, a trainer's own module or Caffe2's first device put in front.
_USUAL_PREFIXES = re.compile(r"^(?:(?:module|_orig_mod|model|backbone)\.|gpu_0/)+")

_Names = dict[str, str]  # From a name without its prefix to the name in the source.


@dataclasses.dataclass(frozen=True, kw_only=True)
class FoundNetwork:
    """The part of a source that is offered to the model, and an account of the rest."""

    arrays: dict[str, Any]  # Without their prefix.
    is_recognized: bool  # Whether any of them has a name that the model knows.
    unused: list[str] = dataclasses.field(default_factory=list)  # Arrays beside the network.
    skipped: list[str] = dataclasses.field(default_factory=list)  # Other entries with arrays.
    notes: list[str] = dataclasses.field(default_factory=list)  # What was taken, in sentences.


def find_network(
    contents: Contents, variables: Mapping[str, Any], source: str, selected: str | None = None
) -> FoundNetwork:
    """Takes the prefix under which most kernels fit. Of equals, it takes the usual place.

    Args:
        contents: what the source holds.
        variables: the model's variables, under our names.
        source: what messages call the source.
        selected: the prefix, or a part of it, if the user has named one.

    Raises:
        InputError: if several networks fit equally and none lies in the usual place, or if there
            is none under the selected prefix.
    """
    fit = _Fit(contents.arrays, variables)
    networks = fit.networks_by_prefix()
    scores = {prefix: fit.score(networks[prefix]) for prefix in networks}
    if selected is not None:
        scores = _select(scores, selected, source)
    best_score = max(scores.values(), default=(0, 0))
    best = [prefix for prefix, score in scores.items() if score == best_score]
    has_fitting_kernel = best_score[0] > 0

    notes = []
    usual = _usual_names(contents)
    if selected is None and fit.score(usual) >= best_score:
        names = usual
        prefix = fit.main_prefix(usual)
    elif len(best) > 1 and has_fitting_kernel:
        raise InputError(
            f"{source} holds {len(best):,} networks that fit this model equally, under "
            f"{_quote(best)}. Name one after the file, as in "
            f"init.weights={_address(source, best[0])}"
        )
    else:
        prefix = best[0]
        names = _names_under(prefix, contents) | _head_above(prefix, contents, networks)
    if prefix:
        notes.append(f'The names were taken from under "{prefix}".')
    rivals = [other for other in best if other != prefix]
    if rivals and has_fitting_kernel:
        notes.append(
            f"As good a fit lies under {_quote(rivals)}, but the usual place wins. "
            f"To take the other, name {_address(source, rivals[0])}"
        )

    unused, skipped = _left_out(contents, names, prefix)
    return FoundNetwork(
        arrays={name: contents.arrays[full_name] for name, full_name in names.items()},
        is_recognized=bool(networks),
        unused=unused,
        skipped=skipped,
        notes=notes,
    )


def prefixes_of(name: str, max_rest: int | None = None) -> Iterator[str]:
    """Yields "", "a." and "a.b/" for "a.b/c", but none that leaves more than `max_rest` letters."""
    start = 0 if max_rest is None else max(len(name) - max_rest, 0)
    for end in range(start, len(name)):
        if end == 0 or name[end - 1] in _SEPARATORS:
            yield name[:end]


class _Fit:
    """Knows the names by which any library calls the model's variables, and their shapes."""

    def __init__(self, arrays: Mapping[str, Any], variables: Mapping[str, Any]) -> None:
        self._arrays = arrays
        self._own = {name: tuple(variable.shape) for name, variable in variables.items()}
        # Other libraries' kernels begin with [out, in], and their windows may yet be inflated.
        self._foreign = {
            their_name: self._own[name][::-1][:2]
            for family in FAMILIES
            for name, their_name in family.backbone_names(variables).items()
        }
        self._known = self._own.keys() | self._foreign.keys()

    def networks_by_prefix(self) -> dict[str, _Names]:
        """Returns the known names that follow each prefix."""
        longest = max(map(len, self._known), default=0)
        networks = collections.defaultdict[str, _Names](dict)
        for full_name in self._arrays:
            for prefix in prefixes_of(full_name, max_rest=longest):
                name = full_name.removeprefix(prefix)
                if name in self._known:
                    networks[prefix][name] = full_name
        return dict(networks)

    def score(self, names: _Names) -> tuple[int, int]:
        """Counts the kernels that fit, and then the known names."""
        known = [name for name in names if name in self._known]
        kernels = 0
        for name in known:
            shape = self._arrays[names[name]].shape
            fits = shape == self._own.get(name) or shape[:2] == self._foreign.get(name)
            if fits and len(shape) > 1:
                kernels += 1
        return kernels, len(known)

    def main_prefix(self, names: _Names) -> str:
        """Returns the prefix that most of the known names had."""
        prefixes = [names[name].removesuffix(name) for name in names if name in self._known]
        counts = collections.Counter(prefixes)
        return counts.most_common(1)[0][0] if counts else ""


def _usual_names(contents: Contents) -> _Names:
    """Returns the names in the usual entry, less the usual prefixes, unless two are then equal."""
    under_root = _names_under(contents.root, contents)
    names = {_USUAL_PREFIXES.sub("", name): full_name for name, full_name in under_root.items()}
    return names if len(names) == len(under_root) else under_root


def _names_under(prefix: str, contents: Contents) -> _Names:
    return {name.removeprefix(prefix): name for name in contents.arrays if name.startswith(prefix)}


def _head_above(prefix: str, contents: Contents, networks: Mapping[str, _Names]) -> _Names:
    """Returns the nearest head that is no other network's, as "net.fc" is for "net.encoder."."""
    for outer in reversed([*prefixes_of(prefix), prefix]):
        if outer != prefix and not all(map(is_head, networks.get(outer, ()))):
            break
        names = _names_under(outer, contents)
        head = {name: full_name for name, full_name in names.items() if is_head(name)}
        if head:
            return head
    return {}


def _select(
    scores: Mapping[str, tuple[int, int]], selected: str, source: str
) -> dict[str, tuple[int, int]]:
    """Keeps the prefix that is `selected`, or else those that have it as a part."""
    wanted = _dotted(selected)
    exact = [prefix for prefix in scores if _dotted(prefix) == wanted]
    kept = exact or [prefix for prefix in scores if wanted in _dotted(prefix)]
    if not kept:
        fitting = [prefix for prefix, (kernels, _) in scores.items() if kernels]
        advice = f"There is one under {_quote(fitting)}." if fitting else "Check the model.* keys."
        raise InputError(f'{source} has no network for this model under "{selected}". {advice}')
    return {prefix: scores[prefix] for prefix in kept}


def _left_out(contents: Contents, names: _Names, prefix: str) -> tuple[list[str], list[str]]:
    """Returns the arrays beside the network, and the entries beside the one that holds it."""
    taken = set(names.values())
    root = contents.root if prefix.startswith(contents.root) else ""
    outer_entries = list(prefixes_of(root))
    unused = []
    entries: dict[str, None] = {}
    for name in contents.arrays:
        if name in taken:
            continue
        if name.startswith(root):
            unused.append(name)
        else:
            outer = max(filter(name.startswith, outer_entries), key=len)
            entries[outer + name.removeprefix(outer).partition(".")[0]] = None
    return unused, list(entries)


def _dotted(prefix: str) -> str:
    return "." + prefix.replace("/", ".").strip(".") + "."


def _quote(prefixes: list[str]) -> str:
    return abbreviate(f'"{prefix}"' for prefix in prefixes)


def _address(source: str, prefix: str) -> str:
    return source + SELECTOR + prefix.rstrip(_SEPARATORS)
