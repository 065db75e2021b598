"""Joins class folders of clips into one recording, and scores a timeline of it.

Usage: python tools/join_clips.py CLIPS joined.mp4            also writes the truth, joined.mp4.csv
       python tools/join_clips.py joined.mp4.csv events.csv   prints the share of right seconds

The clips come in a shuffled order, each frame once, at one size and rate. It uses none of tftrain's
code, so that it also tests that code.
"""

import csv
import random
import sys
from pathlib import Path

import av

_RATE = 25
_WIDTH = 320
_HEIGHT = 240


def join(clips: Path, recording: Path) -> None:
    """Writes the recording, and beside it a label file of its stretches."""
    paths = sorted(clips.glob("*/*"))
    random.Random(0).shuffle(paths)
    rows: list[tuple[object, ...]] = [("file", "start", "end", "class")]
    written = 0
    with av.open(str(recording), "w") as output:
        stream = output.add_stream("libx264", _RATE, {"preset": "veryfast", "crf": "18"})
        stream.width, stream.height = _WIDTH, _HEIGHT
        for path in paths:
            start = written / _RATE
            with av.open(str(path)) as clip:
                for frame in clip.decode(video=0):
                    pixels = frame.to_ndarray(format="rgb24", width=_WIDTH, height=_HEIGHT)
                    output.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))
                    written += 1
            rows.append((recording.name, start, written / _RATE, path.parent.name))
        output.mux(stream.encode())
    with Path(f"{recording}.csv").open("w", newline="") as file:
        csv.writer(file).writerows(rows)


def share_right(truth: Path, events: Path) -> float:
    """Returns the share of the recording's time in which an event has the true class."""
    stretches = _stretches(truth)
    right = sum(
        max(min(end, event_end) - max(start, event_start), 0)
        for event_start, event_end, predicted in _stretches(events)
        for start, end, label in stretches
        if predicted == label
    )
    return right / sum(end - start for start, end, _ in stretches)


def _stretches(path: Path) -> list[tuple[float, float, str]]:
    rows = csv.DictReader(path.read_text(encoding="utf-8").splitlines())
    return [(float(row["start"]), float(row["end"]), row["class"]) for row in rows]


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    first, second = map(Path, sys.argv[1:])
    if first.is_dir():
        join(first, second)
    else:
        print(f"{share_right(first, second):.3f}")
