"""Generated scenes of actors who look alike, so that only their motion tells their actions."""

import itertools
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from tftrain.data.videos.encode import write_video
from tftrain.outputs import write_csv

# Mirroring a scene keeps its actions. To stand is to make none of the motions.
_MOTIONS = ("bob", "sway", "swell")
_ACTIONS = (*_MOTIONS, "stand")
_MOTION_CHANCE = 0.4  # Of each motion, where an actor may make several.

_FRAMES = 8
_FRAME_RATE = 4  # A motion repeats once a second.
_KEY_SECOND = 1

# In pixels.
_SIDE = 96
_MAX_SCENE_SHIFT = 5
_RADIUS = 9
_DOT_RADIUS = 3
_REACH = 5  # How far an actor bobs or sways.
_SWELL = 3

_DOT_COLOUR = (20, 20, 20)
_TABLE_HEADER = ("video", "label", "first_frame", "last_frame", "x1", "y1", "x2", "y2")

_Row = tuple[object, ...]


class _Actor(NamedTuple):
    """A disc that moves about a fixed point."""

    centre: np.ndarray  # x and y, in pixels.
    motions: np.ndarray  # Whether it makes each of `_MOTIONS`.

    def box(self) -> np.ndarray:
        """The box in pixels that holds the actor in every frame, whatever it does."""
        half_side = _RADIUS + _REACH + _SWELL
        return np.concatenate([self.centre - half_side, self.centre + half_side])

    def classes(self) -> list[int]:
        return np.flatnonzero(self.motions).tolist() or [_ACTIONS.index("stand")]


def write_actors(root: Path, *, multi_label: bool, counts: tuple[int, int] = (400, 100)) -> None:
    """Writes a data set of short videos, each with two to four actors.

    Args:
        root: The folder to write to.
        multi_label: Whether an actor has any mix of actions, in AVA's files, or one, in a table.
        counts: The numbers of training and of evaluation videos.
    """
    rng = np.random.default_rng(0)
    (root / "videos").mkdir(parents=True)
    rows_of = _ava_rows if multi_label else _table_rows
    for split, count in zip(("train", "val"), counts, strict=True):
        rows: list[_Row] = [] if multi_label else [_TABLE_HEADER]
        for number in range(count):
            video = f"{split}{number:03d}"
            actors = _random_actors(rng, multi_label=multi_label)
            write_video(root / f"videos/{video}.mp4", _render(actors, rng), _FRAME_RATE)
            rows += rows_of(video, actors)
        write_csv(root / f"{split}.csv", rows)
    if multi_label:
        _write_label_map(root / "actions.pbtxt")


def _random_actors(rng: np.random.Generator, *, multi_label: bool) -> list[_Actor]:
    """Puts each actor into a quadrant of its own."""
    quadrants = rng.permutation(list(itertools.product((0.25, 0.75), repeat=2)))
    count = rng.integers(2, len(quadrants) + 1)
    shift = rng.integers(-_MAX_SCENE_SHIFT, _MAX_SCENE_SHIFT + 1, 2)
    centres = quadrants[:count] * _SIDE + shift
    # Drawn in either case, since every later draw, and so the data set, depends on it.
    single_actions = rng.integers(len(_ACTIONS), size=(count, 1))
    if multi_label:
        motions = rng.random((count, len(_MOTIONS))) < _MOTION_CHANCE
    else:
        motions = single_actions == np.arange(len(_MOTIONS))
    return list(map(_Actor, centres, motions))


def _render(actors: list[_Actor], rng: np.random.Generator) -> list[np.ndarray]:
    """Draws the actors in one bright colour on a dark, blurred background."""
    patches = rng.integers(0, 110, (5, 5, 3), dtype=np.uint8)
    background = cv2.resize(patches, (_SIDE, _SIDE), interpolation=cv2.INTER_CUBIC)
    colour = rng.integers(150, 256, 3).tolist()
    phases = rng.uniform(0, 2 * np.pi, (len(actors), len(_MOTIONS)))
    frames = []
    for time in range(_FRAMES):
        frame = background.copy()
        waves = np.sin(phases + 2 * np.pi * time / _FRAME_RATE)
        for actor, wave in zip(actors, waves, strict=True):
            x, y = actor.centre
            bob, sway, swell = actor.motions * wave
            centre = (round(x + _REACH * sway), round(y + _REACH * bob))
            cv2.circle(frame, centre, round(_RADIUS + _SWELL * swell), colour, -1, cv2.LINE_AA)
            cv2.circle(frame, centre, _DOT_RADIUS, _DOT_COLOUR, -1, cv2.LINE_AA)
        frames.append(frame)
    return frames


def _ava_rows(video: str, actors: list[_Actor]) -> list[_Row]:
    rows: list[_Row] = []
    for person, actor in enumerate(actors):
        box = (actor.box() / _SIDE).round(4)
        for number in actor.classes():
            rows.append((video, _KEY_SECOND, *box, number + 1, person))
    return rows


def _table_rows(video: str, actors: list[_Actor]) -> list[_Row]:
    rows: list[_Row] = []
    for actor in actors:
        (number,) = actor.classes()
        rows.append((video, _ACTIONS[number], 0, _FRAMES - 1, *actor.box().astype(int)))
    return rows


def _write_label_map(path: Path) -> None:
    items = [
        f'item {{\n  name: "{name}"\n  id: {action_id}\n}}\n'
        for action_id, name in enumerate(_ACTIONS, start=1)
    ]
    path.write_text("".join(items))
