"""KITTI as a data set: its layout, bad files, pasting and augmentation."""

import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from ml_collections import ConfigDict

from tests.configs import make_config
from tests.files import make_files
from tftrain import InputError
from tftrain.geometry import CENTRE, HEIGHT, SIZE, YAW, Y, collisions, points_inside, rotate
from tftrain.tasks.lidar import kitti
from tftrain.tasks.lidar.augment import Margins, Scene, augment
from tftrain.tasks.lidar.layouts import KittiLayout
from tftrain.tasks.lidar.splits import TrainingFrames
from tftrain.tasks.lidar.synthetic import write_streets

ALL_AUGMENTATIONS = make_config("lidar/3dssd_kitti_car").data
NO_MARGINS = Margins(own=0, clearance=(0, 0, 0))
PUBLISHED_MARGINS = Margins(own=0.1, clearance=(0.5, 2, 0.5))
CAR = "Car 0.00 0 -1.65 884.52 178.31 956.41 240.18 1.5 1.6 2.5 8.48 1.75 19.96 -1.25"


@pytest.fixture(scope="module")
def pristine_streets(tmp_path_factory):
    root = tmp_path_factory.mktemp("streets")
    write_streets(root, counts=(6, 3))
    return root


@pytest.fixture
def streets(pristine_streets, tmp_path):
    """Six training and three val frames, which a test may change."""
    return shutil.copytree(pristine_streets, tmp_path / "kitti")


def list_frames(root, split, **keys):
    return KittiLayout(root, make_config("lidar/small", **keys).data).listing(split).frames


def frame_numbers(root, split, **keys):
    return [int(frame.scan.stem) for frame in list_frames(root, split, **keys)]


def open_training_split(root, **keys):
    data = make_config("lidar/small", data__flip=False, **keys).data
    return TrainingFrames(KittiLayout(root, data).listing("train"), data)


def test_a_label_line_gives_a_box_by_its_centre(tmp_path):
    (tmp_path / "000007.txt").write_text(CAR)
    objects = kitti.read_objects(tmp_path / "000007.txt")
    assert objects.types.tolist() == ["car"]
    assert objects.boxes.tolist() == [[8.48, 1.0, 19.96, 2.5, 1.5, 1.6, -1.25]]


@pytest.mark.parametrize(
    "line",
    [CAR.removesuffix(" -1.25"), CAR.replace("8.48", "nan"), CAR.replace("2.5", "-2")],
    ids=["short", "nan", "negative length"],
)
def test_a_bad_label_line_is_named(tmp_path, line):
    (tmp_path / "000007.txt").write_text(f"{CAR}\n\n{line}")
    with pytest.raises(InputError, match=r"000007\.txt, line 3: expected"):
        kitti.read_objects(tmp_path / "000007.txt")


def test_a_decimal_comma_does_not_shift_a_label_line(tmp_path):
    (tmp_path / "000007.txt").write_text(CAR.replace("1.6 ", "1,6 ") + "\n" + CAR.replace(" ", ","))
    first, second = kitti.read_objects(tmp_path / "000007.txt").boxes.tolist()
    assert first == second == [8.48, 1.0, 19.96, 2.5, 1.5, 1.6, -1.25]


def test_a_frame_list_takes_numbers_and_file_names(tmp_path):
    (tmp_path / "list.csv").write_text('7\n"000008.bin",\n9.0\nnight-1\n')
    names = kitti.read_frame_list(tmp_path / "list.csv")
    assert names == ["000007", "000008", "000009", "night-1"]


def test_a_frame_that_is_listed_twice_is_named(tmp_path):
    (tmp_path / "list.txt").write_text("000007\n7\n")
    with pytest.raises(InputError, match="line 2: 000007 is listed twice"):
        kitti.read_frame_list(tmp_path / "list.txt")


def test_without_a_training_list_all_frames_but_the_evaluated_ones_train(streets):
    (streets / "ImageSets/train.txt").unlink()
    assert frame_numbers(streets, "train") == [0, 1, 2, 3, 4, 5]
    assert frame_numbers(streets, "eval") == [6, 7, 8]


def test_an_own_list_called_test_is_not_trained_on(streets):
    (streets / "ImageSets/train.txt").unlink()
    (streets / "ImageSets/val.txt").rename(streets / "ImageSets/test.txt")
    assert frame_numbers(streets, "train", data__eval="test") == [0, 1, 2, 3, 4, 5]
    assert frame_numbers(streets, "eval", data__eval="test") == [6, 7, 8]


def test_without_lists_a_fifth_of_the_frames_is_held_out(streets):
    shutil.rmtree(streets / "ImageSets")
    train = frame_numbers(streets, "train")
    held_out = frame_numbers(streets, "eval")
    assert len(held_out) == 2
    assert sorted(train + held_out) == list(range(9))


def test_the_test_set_needs_no_labels_and_takes_no_frame_from_training(streets):
    shutil.rmtree(streets / "ImageSets")
    shutil.copytree(streets / "training", streets / "testing")
    shutil.rmtree(streets / "testing/label_2")
    frames = list_frames(streets, "eval", data__eval="testing")
    assert [frame.objects for frame in frames] == [None] * 9
    assert frame_numbers(streets, "train", data__eval="testing") == list(range(9))


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("velodyne/000002.bin", "000002.bin: the scan is missing"),
        ("calib/000002.txt", "000002.txt: the calibration file is missing"),
    ],
)
def test_a_missing_file_is_named_before_training(streets, name, message):
    (streets / "training" / name).unlink()
    with pytest.raises(InputError, match=message):
        list_frames(streets, "train")


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        ("velodyne/000002.bin", lambda data: data[:-3], "000002.bin: .* not a multiple of 16"),
        ("calib/000002.txt", lambda data: data.replace(b"R0", b"R1"), "000002.txt has no R0_rect"),
        ("calib/000002.txt", lambda data: data.replace(b" 720.0", b"", 1), "line 1: expected P2"),
        ("calib/000002.txt", lambda data: data.replace(b"720.0", b"0"), "P2 that can be inverted"),
        (
            "calib/000002.txt",
            lambda data: data + data.replace(b"720", b"7"),
            "line 4: .* second P2",
        ),
        ("label_2/000002.txt", lambda data: b"Car 0 0\n" + data, "000002.txt, line 1: expected 15"),
    ],
)
def test_a_damaged_file_is_named_before_training(streets, name, damage, message):
    path = streets / "training" / name
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(InputError, match=message):
        list_frames(streets, "train")


def test_nan_points_are_left_out_with_a_warning_and_the_rest_repeated(streets, capsys):
    scan = np.float32([[10, 0, 0, 0.5], [np.nan, 0, 0, 0]])
    scan.tofile(streets / "training/velodyne/000000.bin")
    example = open_training_split(streets, data__paste=0).load(0, np.random.default_rng(0))
    assert np.unique(example["points"], axis=0).tolist() == [[0, 0, 10, 0.5]]
    assert "000000.bin: 1 of its 2 points are NaN" in capsys.readouterr().out


def test_a_frame_with_no_points_and_no_objects_loads(streets):
    make_files(streets / "training", "velodyne/000001.bin", "label_2/000001.txt")
    example = open_training_split(streets, data__paste=0).load(1, np.random.default_rng(0))
    assert not example["points"].any()
    assert set(example["labels"]) == {-1}


def test_a_full_scan_is_cut_to_the_image(real_data):
    frame = list_frames(real_data / "kitti", "eval")[0]
    assert len(kitti.read_scan(frame.scan)) > 100_000
    assert 15_000 < len(frame.read_points()) < 22_000


def test_pasted_objects_bring_their_points_hit_nothing_and_stand_on_the_plane(streets):
    plane = "# Plane\nWidth 4\nHeight 1\n0 -1 0 1.2\n"
    make_files(streets, **{"training/planes/000000.txt": plane})
    split = open_training_split(streets, data__paste=15, data__points=16384)

    example = split.load(0, np.random.default_rng(0))

    cars = example["boxes"][example["labels"] == 0]
    pasted = cars[len(split.classes_of(0)) :]
    assert len(pasted) > 0
    assert len(cars) <= 15
    assert min(len(points_inside(example["points"], box)) for box in cars) > 50
    assert not collisions(pasted, split.labelled_boxes(0).boxes).any()
    np.testing.assert_array_equal(collisions(cars, cars), np.eye(len(cars)))
    np.testing.assert_allclose(pasted[:, Y] + pasted[:, HEIGHT] / 2, 1.2, atol=1e-5)


def write_lone_cars(root, positions):
    """Writes a frame for each x and z, with a car of 4 x 1.5 x 2 m there and these six points.

    A point's reflectance is a tenth of its number.
    """
    from_bottom = [
        (0, -0.5, 0),  # 0: inside.
        (2.04, -0.5, 0),  # 1: 4 cm ahead of the car.
        (0, -1.59, 0),  # 2: 9 cm above it.
        (0, -0.5, 1.2),  # 3: 20 cm beside it.
        (0, -3.4, 0),  # 4: 1.9 m above it.
        (0, 0.02, 0),  # 5: 2 cm below it.
    ]
    numbers = np.repeat(range(6), 5)  # An object needs five points to be pasted.
    write_streets(root, counts=(len(positions), 1))
    for frame, (x, z) in enumerate(positions):
        right, down, ahead = np.add(from_bottom, (x, 1.7, z))[numbers].T
        scan = np.column_stack([ahead, -right, -down, numbers / 10])
        scan.astype("<f4").tofile(root / f"training/velodyne/{frame:06d}.bin")
        label = f"Car 0 0 0 560 190 680 300 1.5 2 4 {x} 1.7 {z} 0"
        (root / f"training/label_2/{frame:06d}.txt").write_text(label)
    return root


def cars_and_their_points(split, seed=0):
    """Returns the first frame's cars, and the numbers of the points that are near each."""
    example = split.load(0, np.random.default_rng(seed))
    cars = example["boxes"][example["labels"] == 0]
    points = example["points"]
    numbers = np.round(10 * points[:, 3]).astype(int)
    is_near = np.linalg.norm(points[:, :3] - cars[:, None, CENTRE], axis=-1) < 3
    return cars, [sorted(set(numbers[row].tolist())) for row in is_near]


@pytest.mark.parametrize(("mode", "count"), [("fill", 2), ("add", 3)])
def test_data_paste_counts_all_of_a_scenes_cars_or_only_the_new_ones(tmp_path, mode, count):
    write_lone_cars(tmp_path, [(0, 20), (0, 30), (0, 40), (0, 50)])
    split = open_training_split(tmp_path, data__paste=2, data__paste_mode=mode)
    cars, _ = cars_and_their_points(split)
    assert len(cars) == count


def test_the_margin_says_what_is_pasted_and_the_clearance_what_is_removed(tmp_path):
    write_lone_cars(tmp_path, [(0, 20), (0, 30)])

    def own_and_pasted(**keys):
        _, numbers = cars_and_their_points(open_training_split(tmp_path, **keys))
        return numbers

    assert own_and_pasted() == [[0, 1, 2, 3, 4, 5], [0]]
    assert own_and_pasted(data__object_margin=0.1) == [[0, 1, 2, 3, 4, 5], [0, 1, 2]]
    assert own_and_pasted(data__clearance="0.5,2,0.5") == [[0, 5], [0]]
    both = own_and_pasted(data__object_margin=0.1, data__clearance="0.5,2,0.5")
    assert both == [[0, 1, 2, 5], [0, 1, 2]]


def test_a_car_that_is_moved_takes_along_what_is_within_its_margin(tmp_path):
    write_lone_cars(tmp_path, [(0, 20)])
    split = open_training_split(tmp_path, data__object_shift=1000, data__object_margin=0.1)
    found = {tuple(cars_and_their_points(split, seed)[1][0]) for seed in range(8)}
    assert found == {(0, 1, 2), (0, 1, 2, 3, 4, 5)}  # Moved far away, and left in place.


@pytest.mark.parametrize(("gap", "count"), [(0.2, 1), (0.3, 2)])
def test_a_car_is_pasted_only_where_it_has_half_of_the_clearance_to_each_side(tmp_path, gap, count):
    write_lone_cars(tmp_path, [(0, 20), (0, 22 + gap)])
    cars, _ = cars_and_their_points(open_training_split(tmp_path, data__clearance="0.5,2,0.5"))
    assert len(cars) == count


def test_a_clearance_needs_three_numbers():
    with pytest.raises(InputError, match="a length, a height and a width"):
        make_config("lidar/small", data__clearance=0.5)


def test_frames_with_no_target_are_skipped_and_counted_only_if_asked(streets):
    make_files(streets, **{"training/label_2/000001.txt": CAR.replace("Car", "Van")})
    assert len(open_training_split(streets)) == 6
    split = open_training_split(streets, data__skip_empty_frames=True)
    assert [int(frame.scan.stem) for frame in split.frames] == [0, 2, 3, 4, 5]
    assert "1 with no box of data.types are skipped" in split.describe()


def test_a_config_that_lacks_the_later_keys_gives_the_same_examples(streets):
    """A user's subclass of the task gets no defaults for the keys that its stored run lacks."""
    data = make_config("lidar/small", data__object_shift=1).data
    later = ("paste_mode", "object_margin", "clearance", "skip_empty_frames")
    stored = ConfigDict({name: value for name, value in data.items() if name not in later})
    listing = KittiLayout(streets, data).listing("train")
    today, released = (
        TrainingFrames(listing, keys).load(0, np.random.default_rng(0)) for keys in (data, stored)
    )
    np.testing.assert_equal(released, today)


def test_pasting_writes_nothing_into_the_data_set(streets):
    before = sorted(streets.rglob("*"))
    open_training_split(streets, data__paste=15).load(0, np.random.default_rng(0))
    assert sorted(streets.rglob("*")) == before


@given(st.integers(0, 10_000), st.sampled_from([NO_MARGINS, PUBLISHED_MARGINS]))
def test_points_stay_in_their_boxes_through_every_augmentation(seed, margins):
    rng = np.random.default_rng(seed)
    boxes = np.array([[5 * n - 9, 1, 20 + n, 4, 1.5, 2, rng.uniform(-3, 3)] for n in range(4)])
    points = []
    for index, box in enumerate(boxes):
        xyz = box[CENTRE] + rotate(rng.uniform(-0.49, 0.49, (30, 3)) * box[SIZE], box[YAW])
        # In place of the reflectance, each point has the index of its box.
        points.append(np.column_stack([xyz, np.full(30, index)]))
    scene = Scene(np.concatenate(points, dtype=np.float32), boxes, np.array([0, 0, -1, 0]))

    scene = augment(scene, ALL_AUGMENTATIONS, margins, rng)

    for index, box in enumerate(scene.boxes):
        if scene.labels[index] >= 0 or margins == NO_MARGINS:  # The others are background.
            assert scene.points[points_inside(scene.points, box), 3].tolist() == [index] * 30
    np.testing.assert_array_equal(collisions(scene.boxes, scene.boxes), np.eye(4))


def test_a_point_at_the_front_of_a_box_stays_at_its_front():
    """A box that is half a rotation off holds the same points, so the test above cannot tell."""
    box = np.array([3, 1, 20, 4, 1.5, 2, 0.5])
    front = box[CENTRE] + rotate(np.array([1.8, 0, 0]), box[YAW])
    scene = Scene(np.float32([[*front, 0]]), box[None], np.array([0]))
    for seed in range(16):
        augmented = augment(scene, ALL_AUGMENTATIONS, NO_MARGINS, np.random.default_rng(seed))
        (moved_box,) = augmented.boxes
        local = rotate(augmented.points[0, :3] - moved_box[CENTRE], -moved_box[YAW])
        np.testing.assert_allclose(local / moved_box[SIZE], (0.45, 0, 0), atol=1e-5)
