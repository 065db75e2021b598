"""The video task learns from motion alone."""

from tests.helpers import records, train
from tftrain.tasks.video.synthetic import write_moving_shapes


def test_a_tiny_network_tells_falling_from_rising_in_unseen_clips(tmp_path):
    # Each class is the other played backwards, so a network that ignores order scores 0.5.
    motions = {"falling": (0, 1), "rising": (0, -1)}
    write_moving_shapes(tmp_path / "data", motions, counts=(16, 16))
    workdir = train(
        tmp_path / "run",
        recipe="video/small",
        data__root=tmp_path / "data",
        data__frames=4,
        data__resize="18,18",
        data__crop=16,
        model__name="r3d",
        model__width=4,
        optimizer__lr=0.01,
        train__steps=100,
        train__batch_size=16,
        train__tower_size=16,
    )
    (scores,) = records(workdir, "eval")
    assert scores["examples"] == 32
    assert scores["top1"] >= 0.85
