"""Tests this machine's devices, and says what to fix. With several hosts, start it on each.

Usage: python -m tftrain.doctor [--devices=...] [--config=RECIPE --config.data.root=DIR]
The exit status is 0 if all is well, and 1 if a fault was found.
"""

from absl import flags

from tftrain import cli, config
from tftrain.diagnosis.examination import examine
from tftrain.diagnosis.results import UsersRun
from tftrain.engine.distribute.peers import find_peers
from tftrain.errors import InputError

FLAGS = flags.FlagValues()
cli.define_devices(FLAGS)
flags.DEFINE_string(
    "config",
    "",
    "The run whose loaders to measure against its step: a shipped recipe, or a Python file with "
    "get_config(). Without it, they are those of video/small on generated videos.",
    FLAGS,
)


def main(overrides: cli.Overrides) -> int:
    """Examines the machine, and returns the exit status."""
    if overrides and not FLAGS.config:
        raise InputError("--config is missing. Name the recipe that the overrides are for.")
    run = None
    if FLAGS.config:
        config.resolve(config.load_recipe(FLAGS.config), overrides)  # Refuses bad input at once.
        run = UsersRun(FLAGS.config, overrides)
    faults = examine(FLAGS.devices, find_peers(), run)
    print(f"\nFaults found: {faults}." if faults else "\nAll is well.")
    return 1 if faults else 0


if __name__ == "__main__":
    cli.run(main, FLAGS, __doc__)
