"""Measures what of a frame's points and boxes reaches the model, and says why if little does."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from tftrain.errors import InputError
from tftrain.geometry import CENTRE, SIZE, points_inside
from tftrain.tasks.lidar import kitti
from tftrain.tasks.lidar.layouts import RANGE_TEXT, Frame, is_in_range


@dataclasses.dataclass(frozen=True)
class Survey:
    """The counts of one frame. Its boxes are those of the classes to detect."""

    frame: Frame
    points: int  # In the file.
    finite: int
    in_range: int
    in_view: int  # In range and in the image, which is what the model gets.
    reflectance: tuple[float, float]  # The least and the greatest.
    box_points: list[int]  # How many of the points in view each box holds.
    boxes_on_points: int  # Boxes with a point nearby, in view or not.
    boxes_on_raw_points: int  # The same, were the calibration not applied to the points.


def survey_frame(frame: Frame, scan: np.ndarray, boxes: np.ndarray) -> Survey:
    """Counts what becomes of the frame's scan [n, 4] and of its boxes [m, 7]."""
    raw = kitti.finite_points(scan)
    points = frame.calibration.in_camera_frame(raw)
    seen = frame.points_in_view(raw)
    reflectance = raw[:, 3]
    return Survey(
        frame=frame,
        points=len(scan),
        finite=len(raw),
        in_range=int(is_in_range(points).sum()),
        in_view=len(seen),
        reflectance=(reflectance.min(initial=np.inf), reflectance.max(initial=-np.inf)),
        box_points=[len(points_inside(seen, box)) for box in boxes],
        boxes_on_points=_count_boxes_near(points, boxes),
        boxes_on_raw_points=_count_boxes_near(raw, boxes),
    )


def _count_boxes_near(points: np.ndarray, boxes: np.ndarray) -> int:
    """Tests a cube round each box, since a box of another frame has its sides on other axes."""
    cubes = (np.array([*box[CENTRE], *[box[SIZE].max()] * 3, 0]) for box in boxes)
    return sum(len(points_inside(points, cube)) > 0 for cube in cubes)


def require_points(surveys: Sequence[Survey], source: object) -> None:
    """Raises `InputError`, with the cause, if the scans have points but the model gets none."""
    with_points = [survey for survey in surveys if survey.finite]
    if not with_points or any(survey.in_view for survey in surveys):
        return
    first = max(with_points, key=lambda survey: survey.in_range)
    raise InputError(
        f"{source}: no point is in view in {_scans_read(surveys)}. {why_not_in_view(first.frame)}"
    )


def why_not_in_view(frame: Frame) -> str:
    """Names the cause and the fix, for a frame that gives the model no point."""
    points = frame.calibration.in_camera_frame(kitti.finite_points(kitti.read_scan(frame.scan)))
    if not len(points):
        return f"{frame.scan.name} is empty, or has only NaN."
    in_range = points[is_in_range(points)]
    if not len(in_range):
        return (
            f"In the camera's frame, the points of {frame.scan.name} span "
            f"{_spans(points, 'xyz')}, and the model sees {RANGE_TEXT}. Check that the scans are "
            "in metres and in the lidar's frame, and that Tr_velo_to_cam leads from there to the "
            "camera."
        )
    pixels = frame.calibration.project(in_range)
    return (
        f"P2 puts the points of {frame.scan.name} at {_spans(pixels, ('columns', 'rows'))}, "
        f"outside its image of {frame.image_size}. Check P2 and Tr_velo_to_cam in calib/, and the "
        "size of the images in image_2/."
    )


def _spans(rows: np.ndarray, names: Sequence[str]) -> str:
    columns = zip(names, rows.T, strict=False)
    return ", ".join(f"{name} {column.min():.4g} to {column.max():.4g}" for name, column in columns)


def require_one_frame(surveys: Sequence[Survey], source: object) -> None:
    """Raises `InputError` if the boxes fit the points only without the calibration."""
    boxes = sum(len(survey.box_points) for survey in surveys)
    calibrated = sum(survey.boxes_on_points for survey in surveys)
    raw = sum(survey.boxes_on_raw_points for survey in surveys)
    if 2 * raw > boxes and raw > 2 * calibrated:
        raise InputError(
            f"{source}: the labels lie in another frame than the points. In "
            f"{_scans_read(surveys)}, {calibrated:,} of {boxes:,} boxes are near a point, but "
            f"{raw:,} would be without Tr_velo_to_cam. If the labels are in the lidar's frame, "
            "convert them to the camera's: x right, y down and z forward. If the scans are in the "
            "camera's frame already, make Tr_velo_to_cam and R0_rect the identity."
        )


def boxes_with_points(surveys: Sequence[Survey]) -> int:
    """Returns how many boxes hold a point that the model gets."""
    return sum(count > 0 for survey in surveys for count in survey.box_points)


def too_few_boxes_with_points(surveys: Sequence[Survey], source: object) -> str:
    """Returns the cause and the fix if most boxes hold no point that the model gets, or else ""."""
    boxes = sum(len(survey.box_points) for survey in surveys)
    filled = boxes_with_points(surveys)
    if 2 * filled >= boxes:
        return ""
    if not any(survey.finite for survey in surveys):
        cause = "The scans are empty, or have only NaN. Copy them again."
    elif 2 * sum(survey.boxes_on_points for survey in surveys) > boxes + filled:
        cause = (
            f"The model sees only what is inside the image and within {RANGE_TEXT}. Check P2, the "
            "size of the images, and that each box has h w l and the middle of its bottom face."
        )
    else:
        cause = (
            "Check that the labels belong to these scans, that they have a size, that they are in "
            "metres and in the camera's frame (x right, y down and z forward), and that "
            "Tr_velo_to_cam leads from the lidar to the camera."
        )
    counts = f"{filled:,} of {boxes:,} boxes hold a point in view"
    return f"{source}: in {_scans_read(surveys)}, {counts}. {cause}"


def summary(surveys: Sequence[Survey], wanted_points: int) -> list[str]:
    """Returns lines on the points that survive, for `check`."""
    points = sum(survey.points for survey in surveys)
    finite = sum(survey.finite for survey in surveys)
    in_range = sum(survey.in_range for survey in surveys)
    in_view = np.array([survey.in_view for survey in surveys])
    lines = [
        f"{in_view.sum():,} of {points:,} points are in view. Left out: {points - finite:,} NaN or "
        f"infinite, {finite - in_range:,} out of range, {in_range - in_view.sum():,} outside the "
        "image.",
        f"A frame has {in_view.min():,} to {in_view.max():,} points in view, which are resampled "
        f"to {wanted_points:,}. Frames with none: {np.sum(in_view == 0):,}.",
    ]
    if finite:
        least = min(survey.reflectance[0] for survey in surveys)
        greatest = max(survey.reflectance[1] for survey in surveys)
        lines.append(f"Reflectance is {least:.3g} to {greatest:.3g}.")
    box_points = [count for survey in surveys for count in survey.box_points]
    if box_points:
        lines.append(
            f"{boxes_with_points(surveys):,} of {len(box_points):,} boxes hold points in view, "
            f"with a median of {np.median(box_points):,.0f}."
        )
    return lines


def _scans_read(surveys: Sequence[Survey]) -> str:
    if len(surveys) == 1:
        return "the scan that was read"
    return f"the {len(surveys):,} scans that were read"
