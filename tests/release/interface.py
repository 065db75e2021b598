"""Lists the public interface of the tftrain that Python finds.

tools/pin_release.py runs this file on a release, to write that release's interface.json.
"""

import contextlib
import functools
import importlib
import inspect
import io
import json
import re
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path
from unittest import mock

import tftrain
import tftrain.__main__
from tftrain import api

TREE = Path(tftrain.__file__).parents[1]
TASKS = ("video", "action", "image", "reid", "lidar", "points")
COMMANDS = ("check", "train", "evaluate", "predict", "export", "score")
DOCUMENTED_TOOLS = ("benchmark", "equivalence", "fashion_clouds", "fault_drill", "launch_workers")


def public_objects():
    """Returns each public class and function, by the name that users import it under."""
    names = [f"tftrain.{name}" for name in tftrain.__all__]
    names += [f"tftrain.api.{name}" for name in api.__all__]
    names += [f"tftrain.tasks.{task}.{task.title()}Task" for task in TASKS]
    names += ["tftrain.models.video_resnet.VideoResNet", "tftrain.__main__.main"]
    objects = {}
    for name in names:
        module, _, attribute = name.rpartition(".")
        objects[name] = getattr(importlib.import_module(module), attribute)
    return objects


def public_classes():
    return {name: value for name, value in public_objects().items() if inspect.isclass(value)}


def public_members():
    """Returns the constructors, methods and attributes of the public classes, but not Python's."""
    members = {}
    for class_name, public_class in public_classes().items():
        for name, member in inspect.getmembers(public_class):
            is_public = not name.startswith("_") or name in ("__init__", "__len__")
            is_built_in = inspect.ismethoddescriptor(member) or inspect.isgetsetdescriptor(member)
            if is_public and (is_property(member) or not is_built_in):
                members[f"{class_name}.{name}"] = member
    return members


def is_property(member):
    return isinstance(member, property | functools.cached_property)


def signatures():
    """Returns the arguments of each public function and method, without their annotations."""
    found = {}
    for name, value in (public_objects() | public_members()).items():
        if inspect.isfunction(value):
            parameters = inspect.signature(value).parameters.values()
            plain = [parameter.replace(annotation=parameter.empty) for parameter in parameters]
            found[name] = str(inspect.Signature(plain))
    return found


def attributes():
    return {
        name: "a property" if is_property(member) else repr(member)
        for name, member in public_members().items()
        if not inspect.isfunction(member)
    }


def abstract_methods():
    return {
        name: sorted(getattr(public_class, "__abstractmethods__", ()))
        for name, public_class in public_classes().items()
    }


def base_classes():
    """Returns the public and built-in classes that each public class derives from."""
    classes = public_classes()
    return {
        name: [
            base.__name__
            for base in inspect.getmro(public_class)[1:]
            if base in classes.values() or base.__module__ == "builtins"
        ]
        for name, public_class in classes.items()
    }


def flag_defaults():
    defaults = {}
    for command in COMMANDS:
        flags = importlib.import_module(f"tftrain.{command}").FLAGS
        for name in flags:
            defaults[f"{command} --{name}"] = flags[name].default
    return defaults


def key_defaults():
    defaults = {}
    for task in (*TASKS, "own:Task"):
        config = json.loads(tftrain.default_config(task).to_json())
        for section, value in config.items():
            if isinstance(value, dict):
                defaults |= {f"{task} {section}.{name}": value[name] for name in value}
            else:
                defaults[f"{task} {section}"] = value
    return defaults


def key_choices():
    """Reads the output of `tftrain keys`, where a key's meaning ends in its choices."""
    choices = {}
    for task in TASKS:
        text = console_script("keys", f"{task}/small")
        for name, meaning in re.findall(r"^([\w.]+)=.*\n((?: .*\n)+)", text, re.MULTILINE):
            # The first release says "From:".
            listed = re.search(r"(?:From:|The\s+choices\s+are)(.*)", meaning, re.DOTALL)
            if listed:
                choices[f"{task} {name}"] = re.findall(r"`(.+?)`", listed[1])
    return choices


def console_names():
    usage = console_script("--help")
    return {
        "commands": re.findall(r"^ *([a-z]+)(?: [A-Z]+)?  +\w", usage, re.MULTILINE),
        "recipes": re.findall(r"^\w+/\w+", console_script("recipes"), re.MULTILINE),
    }


def console_script(*arguments):
    """Returns what `tftrain ARGUMENTS` prints."""
    with (
        mock.patch.object(sys, "argv", ["tftrain", *arguments]),
        mock.patch.object(sys, "path", list(sys.path)),  # The script adds the current folder.
        contextlib.redirect_stdout(io.StringIO()) as output,
    ):
        tftrain.__main__.main()
    return output.getvalue()


def tool_flags():
    flags = {}
    for tool in DOCUMENTED_TOOLS:
        path = f"tools/{tool}.py"
        text = subprocess.check_output([sys.executable, path, "--help"], cwd=TREE, text=True)
        flags[path] = re.findall(r"^  (--\w+)", text, re.MULTILINE)
    # This one has no flags, and running it would rewrite a page.
    if (TREE / "tools/config_docs.py").exists():
        flags["tools/config_docs.py"] = []
    return flags


def layer_arguments():
    """Returns the names that a .keras file may use: each layer's own, and its config's keys."""
    # Loading any export is the public way to have all layers registered.
    with (
        tarfile.open(Path(__file__).parent / "v1/own.tar.xz") as archive,
        tempfile.TemporaryDirectory() as scratch,
    ):
        archive.extract("./model.keras", scratch, filter="data")
        api.load_model(Path(scratch) / "model.keras")
    import keras

    arguments = {}
    for name, layer in sorted(keras.saving.get_custom_objects().items()):
        if not name.startswith("tftrain>"):
            continue
        arguments[name] = []
        # A constructor that comes from Keras changes with Keras, and not with tftrain.
        if layer.__init__.__module__.startswith("tftrain"):
            constructor = inspect.getfullargspec(layer.__init__)
            arguments[name] = constructor.args[1:] + constructor.kwonlyargs
    return arguments


SECTIONS = {
    "signatures": signatures,
    "attributes": attributes,
    "abstract_methods": abstract_methods,
    "base_classes": base_classes,
    "console_names": console_names,
    "flag_defaults": flag_defaults,
    "key_defaults": key_defaults,
    "key_choices": key_choices,
    "tool_flags": tool_flags,
    "layer_arguments": layer_arguments,
}


def as_json():
    """Returns all sections, with each entry on one line so that the file reads as a list."""
    blocks = []
    for title, describe in SECTIONS.items():
        lines = [f'    "{name}": {json.dumps(value)}' for name, value in describe().items()]
        blocks.append(f'  "{title}": {{\n' + ",\n".join(lines) + "\n  }")
    return "{\n" + ",\n".join(blocks) + "\n}\n"


if __name__ == "__main__":
    Path(sys.argv[1]).write_text(as_json())
