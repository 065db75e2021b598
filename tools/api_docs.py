"""Writes docs/api.md from the docstrings of the public names. A test checks that it is current.

Usage: python tools/api_docs.py

It reads the source without importing it, so that the signatures stand as they are written.
"""

import ast
import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
PAGE = ROOT / "docs" / "api.md"
MARK = "<!-- The rest is written by tools/api_docs.py. -->\n"

# Each name as users write it, and the file that defines it.
PUBLIC_NAMES = {
    "tftrain.api.fit": "api.py",
    "tftrain.api.train": "api.py",
    "tftrain.api.evaluate": "api.py",
    "tftrain.api.predict": "api.py",
    "tftrain.api.export": "api.py",
    "tftrain.api.load_model": "api.py",
    "tftrain.default_config": "config/loading.py",
    "tftrain.Task": "task.py",
    "tftrain.Split": "task.py",
    "tftrain.ShardSplit": "data/shards/split.py",
    "tftrain.Scorer": "task.py",
    "tftrain.Key": "config/declared_key.py",
    "tftrain.InputError": "errors.py",
    "tftrain.UnreadableError": "errors.py",
    "tftrain.tasks.action.ActionTask": "tasks/action/task.py",
    "tftrain.tasks.image.ImageTask": "tasks/image/task.py",
    "tftrain.tasks.lidar.LidarTask": "tasks/lidar/task.py",
    "tftrain.tasks.points.PointsTask": "tasks/points/task.py",
    "tftrain.tasks.reid.ReidTask": "tasks/reid/task.py",
    "tftrain.tasks.video.VideoTask": "tasks/video/task.py",
    "tftrain.models.ImageBackbone": "models/image_nets.py",
    "tftrain.models.PointClassifier": "models/pointnet.py",
    "tftrain.models.VideoResNet": "models/video_resnet.py",
    "tftrain.layers.BatchNorm": "layers/normalization.py",
    "tftrain.layers.Conv": "layers/convolution.py",
    "tftrain.layers.SRTG": "layers/srtg.py",
}
# What the source has, and the page leaves out.
_INTERNAL_TASKS = ("Classifier", "TakesOwnNetwork")
_INTERNAL_FIELDS = ("groups",)

Definition = ast.FunctionDef | ast.ClassDef


def current_page() -> str:
    """Returns the page's own introduction, followed by a section for each public name."""
    blocks = []
    for name, file in PUBLIC_NAMES.items():
        definition = _find(name.rpartition(".")[2], ROOT / "tftrain" / file)
        blocks += _section(f"## `{name}`", definition)
        for member in definition.body:
            if isinstance(member, ast.FunctionDef) and _is_listed(member):
                blocks += _section(f"### `{definition.name}.{member.name}`", member)
    introduction = PAGE.read_text(encoding="utf-8").partition(MARK)[0]
    return _formatted(introduction + MARK + "\n" + "\n\n".join(blocks) + "\n")


def _formatted(page: str) -> str:
    """Has ruff wrap the long signatures, as the lint wants of any code in the manual."""
    command = [sys.executable, "-m", "ruff", "format", f"--stdin-filename={PAGE}"]
    result = subprocess.run(command, input=page, capture_output=True, encoding="utf-8", check=True)
    return result.stdout


def _find(name: str, file: Path) -> Definition:
    module = ast.parse(file.read_text(encoding="utf-8"))
    return next(node for node in module.body if isinstance(node, Definition) and node.name == name)


def _is_listed(method: ast.FunctionDef) -> bool:
    """A method that overrides another is described where that one is."""
    if any(ast.unparse(decorator) == "override" for decorator in method.decorator_list):
        return False
    return not method.name.startswith("_") or method.name in ("__init__", "__len__", "__call__")


def _section(heading: str, definition: Definition) -> list[str]:
    blocks = [heading, f"```python\n{_signature(definition)}\n```"]
    docstring = ast.get_docstring(definition)
    if docstring:
        blocks += [_as_markdown(paragraph) for paragraph in docstring.split("\n\n")]
    return blocks


def _signature(definition: Definition) -> str:
    lines = [f"@{ast.unparse(decorator)}" for decorator in definition.decorator_list]
    if isinstance(definition, ast.FunctionDef):
        returned = ast.unparse(definition.returns) if definition.returns else "None"
        lines.append(f"def {definition.name}({ast.unparse(definition.args)}) -> {returned}: ...")
    else:
        bases = ", ".join(dict.fromkeys(_public_base(base) for base in definition.bases))
        lines.append(f"class {definition.name}({bases}):" if bases else f"class {definition.name}:")
        fields = [node for node in definition.body if _is_field(node)]
        lines += [f"    {ast.unparse(field)}" for field in fields] or ["    ..."]
    return "\n".join(lines)


def _public_base(base: ast.expr) -> str:
    name = ast.unparse(base)
    return "Task" if name in _INTERNAL_TASKS else name


def _is_field(node: ast.stmt) -> bool:
    """The name `_` is the mark before a dataclass's keyword-only fields."""
    if not isinstance(node, ast.AnnAssign):
        return False
    name = ast.unparse(node.target)
    return name == "_" or not (name.startswith("_") or name in _INTERNAL_FIELDS)


def _as_markdown(paragraph: str) -> str:
    """Turns a docstring's Args, Attributes, Raises or Returns into a list or a sentence."""
    title, _, body = paragraph.partition("\n")
    if title == "Returns:":
        return f"**Returns:** {' '.join(body.split())}"
    if title not in ("Args:", "Attributes:", "Raises:"):
        return paragraph
    entries = re.split(r"\n(?= {4}\w)", body)  # An entry's further lines are indented deeper.
    lines = [f"**{title}**", ""]
    for entry in entries:
        name, _, meaning = " ".join(entry.split()).partition(": ")
        lines.append(f"- `{name}`: {meaning}")
    return "\n".join(lines)


if __name__ == "__main__":
    PAGE.write_text(current_page(), encoding="utf-8")
