"""Image files, augmentation, and the image task from end to end."""

import json

import numpy as np
import pytest
import safetensors.numpy
from PIL import Image

from tests.configs import as_flags, make_config
from tests.helpers import column, command, evaluate, records, state, train
from tftrain import InputError, UnreadableError
from tftrain.data import transforms
from tftrain.data.images import decode as image_file
from tftrain.data.images.decode import read_image
from tftrain.tasks import make_task

PICTURE = np.zeros((16, 32, 3), np.uint8)
PICTURE[:, :16] = 200


def exif_turned(path):
    exif = Image.Exif()
    exif[0x0112] = 6  # Turn clockwise to show.
    Image.fromarray(np.rot90(PICTURE)).save(path, exif=exif)


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("grey.PNG", Image.fromarray(PICTURE).convert("L").save),
        ("palette.gif", Image.fromarray(PICTURE).quantize().save),
        ("rgba.png", Image.fromarray(PICTURE).convert("RGBA").save),
        ("cmyk.jpg", Image.fromarray(PICTURE).convert("CMYK").save),
        ("deep.png", Image.fromarray(PICTURE[..., 0].astype(np.uint16) * 257).save),
        ("tourné à droite.JPEG", exif_turned),
    ],
)
def test_every_kind_of_image_gives_upright_rgb(tmp_path, name, save):
    save(tmp_path / name)
    np.testing.assert_allclose(read_image(tmp_path / name).astype(int), PICTURE, atol=3)


def test_bad_images_are_named(tmp_path, monkeypatch):
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (64, 64, 3), np.uint8)).save(
        tmp_path / "a.jpg"
    )
    (tmp_path / "cut.jpg").write_bytes((tmp_path / "a.jpg").read_bytes()[:1000])
    (tmp_path / "empty.jpg").touch()
    for name, reason in {"cut": "cut off", "empty": "empty", "gone": "the file is missing"}.items():
        with pytest.raises(UnreadableError, match=f"{name}.jpg: {reason}"):
            read_image(tmp_path / f"{name}.jpg")
    monkeypatch.setattr(image_file, "MAX_PIXELS", 4000)
    with pytest.raises(UnreadableError, match=r"a.jpg: it has more than 4,000 pixels"):
        read_image(tmp_path / "a.jpg")


def test_ten_crops_are_the_centre_the_corners_and_their_mirrors():
    image = np.arange(45, dtype=np.uint8).reshape(3, 5, 3)
    five = [
        image[top : top + 1, left : left + 3]
        for top, left in ((1, 1), (0, 0), (0, 2), (2, 0), (2, 2))
    ]
    found = [window.cut(image, (1, 3)) for window in transforms.evaluation_windows(10, image.shape)]
    np.testing.assert_array_equal(found, five + [crop[:, ::-1] for crop in five])


@pytest.mark.parametrize(
    "key", ["min_area", "rotate", "shear", "zoom", "shift", "erase", "color_jitter", "flip"]
)
def test_each_augmentation_follows_its_key_and_its_generator(key):
    def images(**keys):
        split = make_task(
            make_config("image/small", **{"data__shift": 0, "data__flip": False} | keys)
        ).open_split("train")
        return np.array(
            [split.load(0, np.random.default_rng(seed))["image"] for seed in (*range(6), 0)]
        )

    assert len(np.unique(images(), axis=0)) == 1
    changed = images(**{f"data__{key}": {"flip": True, "rotate": 20, "shear": 20}.get(key, 0.6)})
    assert changed.shape == (7, 28, 28, 3) and len(np.unique(changed, axis=0)) > 1
    np.testing.assert_array_equal(changed[0], changed[-1])


def test_mixup_mixes_images_and_labels_alike():
    task = make_task(make_config("image/small", train__mixup=1, train__label_smoothing=0))
    task.classes = ["a", "b"]
    batch = {
        "image": np.array([[1, 0], [0, 1]], np.uint8),
        "label": np.array([0, 1]),
        "mix": np.float32([0.7, 0.9]),
    }
    losses, _ = task.losses(lambda mixed, training: np.log(mixed), batch)
    entropies = [-p * np.log(p) - (1 - p) * np.log(1 - p) for p in (0.7, 0.9)]
    assert losses["class"].numpy() == pytest.approx(np.mean(entropies), rel=1e-5)


def test_it_learns_and_its_predictions_and_bare_weights_agree_with_its_score(tmp_path, capsys):
    run = train(
        tmp_path / "run",
        recipe="image/small",
        train__steps=60,
        train__batch_size=64,
        bn__momentum=0.5,
    )
    (record,) = records(run, "eval")
    assert record["top1"] > 0.6 and record["examples"] == 200
    evaluate(run, f"--predictions={tmp_path / 'a'}")
    answers = json.loads((tmp_path / "a/class.json").read_text())
    assert len(answers) == 200
    assert np.mean([name.startswith(f"{top}/") for name, top in answers.items()]) == record["top1"]

    weights = {name[6:]: x for name, x in state(run).items() if name.startswith("model/")}
    safetensors.numpy.save_file(weights, tmp_path / "w.safetensors")
    bare = ["--config=image/small", f"--weights={tmp_path / 'w.safetensors'}"]
    assert command("evaluate", "", *bare, f"--predictions={tmp_path / 'b'}") == 0
    assert json.loads((tmp_path / "b/class.json").read_text()) == answers
    capsys.readouterr()
    assert command("evaluate", "", *bare, eval__crops=10, data__resize=30) == 0
    assert "(200 examples)" in capsys.readouterr().out
    with pytest.raises(InputError, match="nothing that fits head/kernel"):
        command("evaluate", "", *bare, *as_flags({"data__crop": 64}))


def test_several_labels_with_ignored_ones(tmp_path):
    rng = np.random.default_rng(0)
    rows = ["file,red,green,blue"]
    for number in range(60):
        marks = rng.integers(2, size=3)
        Image.new("RGB", (9, 12), tuple(200 * marks)).save(tmp_path / f"{number}.png")
        rows.append(f"{number}.png," + ",".join(map(str, np.where(rng.random(3) < 0.2, -1, marks))))
    (tmp_path / "labels.csv").write_text("\n".join(rows))
    keys = {"data__root": tmp_path, "data__crop": 8, "train__steps": 30, "train__batch_size": 32}
    run = train(
        tmp_path / "run", recipe="image/small", train__focal_gamma=2, train__mixup=0.2, **keys
    )
    assert column(run, "map", "eval") == [1]
    assert json.loads((run / "config.json").read_text())["config"]["data"]["multi_label"] is True


def test_probes_are_each_scored_and_leave_the_backbone_alone(tmp_path):
    keys = {
        "init__weights": "",
        "model__depth": 10,
        "model__width": 4,
        "data__crop": 32,
        "train__steps": 4,
    }
    run = train(tmp_path / "run", recipe="image/linear_probe", checkpoint__every=2, **keys)
    early, late = state(run, 2), state(run, 4)
    moved = {
        name.split("/")[1]
        for name in late
        if name.startswith("model/") and (early[name] != late[name]).any()
    }
    heads = ["stem", "stage1", "stage2", "stage3", "stage4", "pool"]
    assert moved == {f"probe_{head}" for head in heads}
    assert not any(name.startswith("optimizer/momentum/backbone") for name in late)
    (record,) = records(run, "eval")
    assert record["score"] == max(record[f"{head}/top1"] for head in heads)
    evaluate(run, f"--predictions={tmp_path / 'out'}")
    assert {path.stem for path in (tmp_path / "out").iterdir()} == set(heads)
