"""Stores what a release wrote and offered, for the tests in tests/release/ to hold later code to.

Usage: python tools/pin_release.py --commit=COMMIT --output=tests/release/v2

The output holds interface.json, the own task's module, and for each task a NAME.tar.xz with:

  data/           a few generated examples
  run/            a run of four steps, as it stood after two
  model.keras     its export
  inputs.npz      a fixed input for exports
  commands.json   the flags that started the run, and what predict was given
  expected/       what the release made of all these
"""

import argparse
import dataclasses
import json
import lzma
import os
import runpy
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import compare_commit
import numpy as np

CHILD_FLAG = "--as-child"
INTERFACE_SCRIPT = compare_commit.ROOT / "tests/release/interface.py"
COMMON_KEYS = (
    "train.steps=4 train.batch_size=4 train.tower_size=2 log.every=1 checkpoint.every=2 "
    "eval.every=2 eval.batch_size=4 "
    # Two steps must move the statistics far enough for predictions to depend on the input.
    "bn.momentum=0.1"
)
# On AVX2 cores, oneDNN gives a wrong kernel gradient for a strided 1x1 convolution of fewer than
# eight channels. At this width the shortcuts of stages 2 and 3 are such, so those stay frozen.
NARROW_VIDEO_KEYS = (
    "model.width=2 train.trainable=backbone/stem,backbone/stage1,backbone/stage4,head"
)


@dataclasses.dataclass(frozen=True)
class Fixture:
    """How to make one task's stored run."""

    recipe: str
    keys: str  # KEY=VALUE items, separated by spaces.
    inputs: dict[str, np.ndarray]  # For the exports, in the order of the Keras model's inputs.
    unlabelled: str  # What predict reads, below data/.
    answers: str = "answers.json"  # What predict writes.
    kept_files: tuple[str, ...] = ()  # Patterns of the generated files to keep.
    generator_keys: str = ""


def pixels(*shape: int) -> np.ndarray:
    """Returns two random RGB images or clips."""
    return np.random.default_rng(0).integers(0, 256, (2, *shape, 3), np.uint8)


def coordinates(*shape: int, limit: float) -> np.ndarray:
    """Returns two arrays of random numbers from 0 to `limit`."""
    return np.random.default_rng(0).uniform(0, limit, (2, *shape)).astype(np.float32)


# Between them, the keys reach most of tftrain's layers and of a checkpoint's sections.
FIXTURES = {
    "video": Fixture(
        recipe="video/small",
        # No SRTG: at this width its gradients differ by a fifth between two sets of CPU kernels.
        keys=f"{NARROW_VIDEO_KEYS} model.stem_pool=true data.frames=4 bn.precise_batches=2",
        inputs={"clips": pixels(4, 32, 32)},
        unlabelled="val",
        kept_files=("train/*/00[01].mp4", "val/*/000.mp4"),
    ),
    "action": Fixture(
        recipe="action/small",
        keys=f"{NARROW_VIDEO_KEYS} data.max_boxes=2",
        inputs={
            "clips": pixels(4, 48, 48),
            "boxes": np.sort(coordinates(2, 4, limit=1)),
            "real": np.ones((2, 2), np.float32),
        },
        unlabelled="val.csv",
        kept_files=("*.csv", "*.pbtxt", "videos/train00[0-5].mp4", "videos/val00[0-2].mp4"),
        generator_keys="data.multi_label=true",
    ),
    "image": Fixture(
        recipe="image/small",
        keys="model.width=2 train.ema=0.5",
        inputs={"images": pixels(28, 28)},
        unlabelled="val",
        kept_files=("train/*/00[0-2].png", "val/*/000.png"),
    ),
    "reid": Fixture(
        recipe="reid/small",
        keys="model.width=2 model.embedding=4 train.losses=pair,proxy_nca,softmax,triplet "
        "train.batch_size=8 train.tower_size=4",
        inputs={"images": pixels(28, 28)},
        unlabelled="image_query",
        kept_files=("image_train/000[1-4]_*[0-2]_0.png", "*/006[1-3]_*0[0-3]_0.png"),
    ),
    "lidar": Fixture(
        recipe="lidar/small",
        keys="model.width=4 data.points=1024 data.hold_out=0.3 eval.min_score=0 eval.max_boxes=2",
        inputs={"points": coordinates(1024, 4, limit=10)},
        unlabelled="training",
        answers="answers",
        kept_files=("training/*/00000[0-2].*",),
    ),
    "points": Fixture(
        recipe="points/small",
        keys="model.width=4",
        inputs={"points": coordinates(128, 3, limit=1)},
        unlabelled="cone",
        kept_files=("[bc]*/train/*_000[01].off", "[bc]*/test/*_0000.off"),
    ),
    "own": Fixture(
        recipe=compare_commit.OWN_TASK.name,
        keys="",
        inputs={"x": coordinates(2, limit=2)},
        unlabelled="eval.txt",
    ),
}


def main() -> None:
    """Makes every file of the output with the commit's code."""
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--commit", required=True, help="the release")
    parser.add_argument("--output", required=True, type=Path, help="a folder")
    options = parser.parse_args()
    output = options.output.resolve()
    if any(output.glob("*.tar.xz")):
        parser.error(f"{output} already holds a release, and that must stay as it is")
    output.mkdir(parents=True, exist_ok=True)
    own_task = output / compare_commit.OWN_TASK.name
    if not own_task.exists():
        shutil.copy(compare_commit.OWN_TASK, own_task)

    with tempfile.TemporaryDirectory() as scratch_name:
        scratch = Path(scratch_name).resolve()
        tree = scratch / "tree"
        compare_commit.extract_commit(options.commit, tree)
        search_path = os.pathsep.join(map(str, [tree, output, Path(__file__).resolve().parent]))
        for name in FIXTURES:
            folder = scratch / name
            cache = scratch / f"{name}-cache"
            environment = os.environ | {"PYTHONPATH": search_path, "TFTRAIN_CACHE": str(cache)}
            command = [sys.executable, "-P", __file__, CHILD_FLAG, name, str(folder), str(tree)]
            subprocess.run(command, cwd=output, env=environment, check=True)
            archive = output / f"{name}.tar.xz"
            pack(folder, archive)
            refuse_local_paths(archive, [scratch, compare_commit.ROOT, Path.home()])
        command = [sys.executable, "-P", str(INTERFACE_SCRIPT), str(output / "interface.json")]
        subprocess.run(command, cwd=tree, env=environment, check=True)


def make_fixture(fixture: Fixture, folder: Path) -> None:
    """Fills a folder with one archive's contents, through the commands of the imported tftrain."""
    expected = folder / "expected"
    expected.mkdir(parents=True)
    data = folder / "data"
    write_data(fixture, data)
    flags = [f"--config={fixture.recipe}", *as_flags(f"{COMMON_KEYS} {fixture.keys}")]
    commands = {"train": flags, "input": fixture.unlabelled, "output": fixture.answers}
    write_json(folder / "commands.json", commands)

    run = folder / "run"
    workdir = f"--workdir={run}"
    run_command("train", workdir, *flags, f"--config.data.root={data}", "--devices=cpu")
    shutil.copy(run / "train/metrics.jsonl", expected / "train.jsonl")
    shutil.copy(run / "eval/metrics.jsonl", expected / "eval.jsonl")
    variables = compare_commit.hash_variables(run / "checkpoints/00000004")
    write_json(expected / "variables.json", sorted(variables))

    rewind_to_step_two(run)
    # This also writes best/ and the evaluation's record again, as they were at step 2.
    run_command("evaluate", workdir, f"--predictions={expected / 'predictions'}", "--devices=cpu")
    files = [f"--input={data / fixture.unlabelled}", f"--output={expected / fixture.answers}"]
    run_command("predict", workdir, *files, "--devices=cpu")
    write_exports(fixture, folder)
    remove_traces_of_machine(run)


def write_data(fixture: Fixture, data: Path) -> None:
    """Keeps a few of the examples that a recipe generates, or draws the own task's points."""
    data.mkdir()
    if not fixture.kept_files:
        rng = np.random.default_rng(0)
        for name in ("train.txt", "eval.txt"):
            np.savetxt(data / name, rng.normal(size=(10, 2)), fmt="%.3f")
        return
    flags = [f"--config={fixture.recipe}", *as_flags(fixture.generator_keys)]
    run_command("check", *flags, "--noread", "--devices=cpu")
    for generated in Path(os.environ["TFTRAIN_CACHE"]).iterdir():
        for pattern in fixture.kept_files:
            for path in generated.glob(pattern):
                copy = data / path.relative_to(generated)
                copy.parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(path, copy)
    videos = {path.stem for path in data.glob("videos/*")}
    for table in data.glob("*.csv"):
        rows = table.read_text().splitlines(keepends=True)
        table.write_text("".join(row for row in rows if row.partition(",")[0] in videos))


def rewind_to_step_two(run: Path) -> None:
    """Removes the later steps from a finished run, and all of its evaluations."""
    for name in ("checkpoints/00000004", "best", "eval"):
        shutil.rmtree(run / name)
    records = run / "train/metrics.jsonl"
    records.write_text("".join(records.read_text().splitlines(keepends=True)[:2]))


def write_exports(fixture: Fixture, folder: Path) -> None:
    """Writes model.keras, and what it and a SavedModel make of the fixed input."""
    # Only the child imports these, and from the commit's tree.
    import tensorflow as tf

    from tftrain import api

    workdir = f"--workdir={folder / 'run'}"
    np.savez(folder / "inputs.npz", allow_pickle=False, **fixture.inputs)
    run_command("export", workdir, f"--output={folder / 'model.keras'}")
    model = api.load_model(folder / "model.keras")
    inputs = list(fixture.inputs.values())
    outputs = model(inputs if len(inputs) > 1 else inputs[0])
    named_outputs = outputs if isinstance(outputs, dict) else {"output": outputs}
    np.savez(folder / "expected/keras_outputs.npz", **named_outputs)

    with tempfile.TemporaryDirectory() as scratch:
        run_command("export", workdir, "--format=savedmodel", f"--output={scratch}/model")
        saved_model = tf.saved_model.load(f"{scratch}/model")
        serve = saved_model.signatures["serving_default"]
        _, wanted = serve.structured_input_signature
        served = serve(**{name: fixture.inputs[name] for name in wanted})
    np.savez(folder / "expected/served_outputs.npz", **served)


def remove_traces_of_machine(run: Path) -> None:
    """Removes logs and events, which hold local paths and the host's name, and moves the root."""
    for pattern in ("log.txt", "events.out.*", "*.lock"):
        for path in run.rglob(pattern):
            path.unlink()
    description = json.loads((run / "config.json").read_text())
    description["config"]["data"]["root"] = "/where/the/data/was"
    write_json(run / "config.json", description)


def pack(folder: Path, archive: Path) -> None:
    """Writes a folder's files as a .tar.xz, without their owner or their times."""

    def anonymous(member: tarfile.TarInfo) -> tarfile.TarInfo:
        return member.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)

    with tarfile.open(archive, "w:xz") as tar:
        tar.add(folder, arcname=".", filter=anonymous)


def refuse_local_paths(archive: Path, paths: list[Path]) -> None:
    """Exits if the archive names one of these folders. A .keras file in it is not compressed."""
    contents = lzma.decompress(archive.read_bytes())
    for path in paths:
        if os.fsencode(f"{path}/") in contents:
            archive.unlink()
            sys.exit(f"{archive.name} would hold the local path {path}.")


def run_command(name: str, *flags: str) -> None:
    """Runs one of tftrain's commands in this process, which saves importing TensorFlow again."""
    sys.argv[1:] = flags
    try:
        runpy.run_module(f"tftrain.{name}", run_name="__main__")
    except SystemExit as ending:
        if ending.code:
            raise


def as_flags(keys: str) -> list[str]:
    """Turns "seed=1 train.steps=4" into a --config flag for each key."""
    return [f"--config.{item}" for item in keys.split()]


def write_json(path: Path, value: object) -> None:
    """Writes JSON with one item on each line."""
    path.write_text(json.dumps(value, indent=2) + "\n")


if __name__ == "__main__":
    if sys.argv[1:2] == [CHILD_FLAG]:
        task_name, fixture_folder, commit_tree = sys.argv[2:]
        make_fixture(FIXTURES[task_name], Path(fixture_folder))
        compare_commit.check_imports(Path(commit_tree))
    else:
        main()
