"""That the action task learns what each person does, and from the right box."""

import numpy as np
from PIL import Image

from tests.helpers import records, train

SIDE = 32
FRAMES = 4
BOXES = {"left": (2, 8, 14, 24), "right": (18, 8, 30, 24)}


def write_blinkers(root):
    """In each scene one person blinks and the other is steady, so only the box tells the label."""
    rng = np.random.default_rng(0)
    for split, count in [("train", 16), ("val", 8)]:
        rows = ["video,label,first_frame,last_frame,x1,y1,x2,y2"]
        for number in range(count):
            video = f"{split}{number}"
            frames = rng.integers(0, 60, (FRAMES, SIDE, SIDE, 3), np.uint8)
            labels = ["blinks", "steady"] if number % 2 else ["steady", "blinks"]
            for label, (x1, y1, x2, y2) in zip(labels, BOXES.values(), strict=True):
                # Both are equally bright on average.
                levels = np.uint8([220, 80, 220, 80] if label == "blinks" else [150] * FRAMES)
                frames[:, y1:y2, x1:x2] = levels[:, None, None, None]
                rows.append(f"{video},{label},0,{FRAMES - 1},{x1},{y1},{x2},{y2}")
            (root / video).mkdir(parents=True)
            for time, frame in enumerate(frames):
                Image.fromarray(frame).save(root / video / f"{time}.bmp")
        (root / f"{split}.csv").write_text("\n".join(rows))
    return root


def test_it_learns_which_person_of_a_scene_does_what(tmp_path):
    run = train(
        tmp_path / "run",
        recipe="action/small",
        data__root=write_blinkers(tmp_path / "data"),
        data__resize=SIDE,
        data__crop=SIDE,
        data__max_boxes=3,
        model__width=4,
        train__steps=30,
        train__batch_size=4,
        train__tower_size=4,
        bn__momentum=0.5,
    )
    (record,) = records(run, "eval")
    assert record["boxes"] == 16
    assert record["accuracy"] == 1  # A model that ignored the boxes would get 0.5.
    assert record["map"] == 1
