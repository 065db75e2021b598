"""All of some recordings as overlapping clips, from one pass of the decoder over each."""

import bisect
import collections
import dataclasses
import itertools
import threading
from collections.abc import Generator, Iterator

import numpy as np
from ml_collections import ConfigDict
from typing_extensions import override

from tftrain.console import log
from tftrain.data.labels.listing import Listing
from tftrain.data.packed import MediaFile
from tftrain.data.transforms import resize_to
from tftrain.data.videos import decode
from tftrain.data.videos.frames import is_folder
from tftrain.errors import InputError, UnreadableError
from tftrain.task import Example, Split
from tftrain.tasks.video.splits import as_views, evaluation_clips, evaluation_size, span


@dataclasses.dataclass(frozen=True)
class Recording:
    """A video, and where its clips lie."""

    name: str
    file: MediaFile
    frame_count: int
    starts: range  # The first frame of each clip.
    middles: np.ndarray  # The second at the middle of each clip.
    duration: float


class SlidingClips(Split):
    """Has examples as `EvaluationClips` does, with one clip each, in the order of time.

    It holds the frames of one clip. Loading in any other order works, but decodes anew.

    Attributes:
        recordings: Those that can be read.
        firsts: The index of each one's first clip, and then the number of all.
    """

    def __init__(self, listing: Listing, config: ConfigDict) -> None:
        self._data = config.data
        self._crops = config.eval.crops
        (_, self._stride), *_ = evaluation_clips(config)
        self._span = span(self._data.frames, self._stride)
        # In whole strides, so that clips share their frames and the others need no conversion.
        self._hop = self._stride * max(round(config.timeline.hop * self._span / self._stride), 1)
        self.recordings = list(self._readable(listing))
        self.firsts = [0, *itertools.accumulate(len(each.starts) for each in self.recordings)]
        self._lock = threading.Lock()
        self._stream: Generator[np.ndarray, None, None] | None = None
        self._next_index = 0  # Of the clip that the stream gives next.
        self._damage: dict[int, tuple[int, str]] = {}  # By recording: from which clip on, and why.

    @override
    def __len__(self) -> int:
        return self.firsts[-1]

    @override
    def name(self, index: int) -> str:
        number, clip = self._place_of(index)
        recording = self.recordings[number]
        return f"{recording.name}#t={recording.middles[clip]:.3f}"

    @override
    def load(self, index: int, rng: np.random.Generator) -> Example:
        number, clip = self._place_of(index)
        with self._lock:
            first_damaged, reason = self._damage.get(number, (len(self), ""))
            if index >= first_damaged:
                raise UnreadableError(reason)
            stream = self._stream if index == self._next_index and clip else None
            self._stream = None  # It cannot go on after an error.
            stream = stream or self._views(self.recordings[number], clip)
            try:
                views = next(stream)
            except UnreadableError as error:
                second = self.recordings[number].middles[clip]
                reason = f"{error}. Its timeline ends before {second:.1f} s."
                self._damage[number] = (index, reason)
                raise UnreadableError(reason) from None
            self._stream = stream
            self._next_index = index + 1
        return {"views": views, "label": 0}

    def _place_of(self, index: int) -> tuple[int, int]:
        """Returns the number of a clip's recording, and its own number in that."""
        number = bisect.bisect_right(self.firsts, index) - 1
        return number, index - self.firsts[number]

    def _readable(self, listing: Listing) -> Iterator[Recording]:
        reasons = []
        for index, item in enumerate(listing.items):
            file = listing.file(index)
            if is_folder(file):
                reasons.append(
                    f"{file} is a folder of frames, which has no clock. Make it a video."
                )
                continue
            try:
                seconds = decode.frame_starts(file)
            except UnreadableError as error:
                reasons.append(str(error))
                continue
            count = len(seconds) - 1
            starts = range(0, max(count - self._span, 0) + 1, self._hop)
            firsts = np.array(starts)
            middles = (seconds[firsts] + seconds[np.minimum(firsts + self._span, count)]) / 2
            yield Recording(item.name, file, count, starts, middles, float(seconds[-1]))
        if len(reasons) == len(listing.items):
            raise InputError(f"No video can be read. Check the files, and --input. {reasons[0]}")
        for reason in reasons:
            log.warning("No timeline: %s", reason)

    def _views(self, recording: Recording, first_clip: int) -> Generator[np.ndarray, None, None]:
        """Yields the views of each clip from this one on."""
        data = self._data
        size = evaluation_size(data)

        def resized(frame: np.ndarray) -> np.ndarray:
            return resize_to(frame, size, data.interpolation)

        square_pixels = len(size) == 1
        if recording.frame_count < self._span:  # It loops, as in evaluation.
            numbers = np.arange(0, self._span, self._stride) % recording.frame_count
            frames = decode.read_frames(
                recording.file, numbers.tolist(), resized, square_pixels=square_pixels
            )
            yield as_views(frames, self._crops, data)
            return

        starts = recording.starts[first_clip:]
        # Each clip adds the frames that the one before it did not have.
        added = min(self._hop // self._stride, data.frames)
        counts = [data.frames] + [added] * (len(starts) - 1)
        wanted = (
            start + self._stride * offset
            for start, count in zip(starts, counts, strict=True)
            for offset in range(data.frames - count, data.frames)
        )
        stream = decode.stream_frames(recording.file, wanted, resized, square_pixels=square_pixels)
        clip: collections.deque[np.ndarray] = collections.deque(maxlen=data.frames)
        for count in counts:
            clip.extend(itertools.islice(stream, count))
            yield as_views(list(clip), self._crops, data)
