"""Rules that span several keys of a built-in task."""

from ml_collections import ConfigDict

from tftrain.errors import InputError, some


def _check_geometry(config: ConfigDict) -> None:
    data = config.data
    if len(data.crop) not in (1, 2) or len(data.resize) > 2:
        raise InputError("data.crop and data.resize each take one side, or a height and a width.")
    size = data.resize or data.crop
    if size[0] < data.crop[0] or size[-1] < data.crop[-1]:
        raise InputError(
            f"data.crop ({some(data.crop)}) does not fit in data.resize ({some(size)}). "
            "Raise data.resize or lower data.crop."
        )


def _check_clips(config: ConfigDict) -> None:
    if not config.data.stride:
        raise InputError("data.stride is empty. Give one stride, or several to draw from.")
    if config.model.srtg_gate and not config.model.srtg:
        raise InputError("model.srtg_gate needs model.srtg=true.")


def _check_multigrid(config: ConfigDict) -> None:
    multigrid, tower_size = config.multigrid, config.train.tower_size
    if multigrid.per_epoch and not multigrid.long_cycle:
        raise InputError(
            "multigrid.per_epoch is a form of the long cycle. Set multigrid.long_cycle."
        )
    if multigrid.long_cycle or multigrid.short_cycle:
        if config.train.steps_per_call > 1:
            raise InputError("Multigrid changes shape at every step. Set train.steps_per_call=1.")
        if config.bn.sync:
            raise InputError("Multigrid has batch-norm groups of its own. Turn off bn.sync.")
        if tower_size > multigrid.bn_group and tower_size % multigrid.bn_group:
            raise InputError(
                f"multigrid.bn_group ({multigrid.bn_group}) must divide train.tower_size "
                f"({tower_size}). Change either."
            )


def _check_pictures(config: ConfigDict) -> None:
    if config.model.name == "small_cnn" and min(config.data.crop) < 8:
        raise InputError("small_cnn halves its input three times. Set data.crop to 8 or more.")
    if config.data.get("turns") == 4 and len(set(config.data.crop)) > 1:
        raise InputError("data.turns=4 needs a square data.crop. Set data.turns to 1 or 2.")
    if config.model.name != "resnet" and config.model.get("probes"):
        raise InputError("model.probes are defined on the stages of model.name=resnet only.")


def _check_action(config: ConfigDict) -> None:
    if config.bn.sync:
        raise InputError("bn.sync cannot leave padding boxes out of its statistics. Turn it off.")


def _check_lidar(config: ConfigDict) -> None:
    data = config.data
    if not data.types or len(set(data.types)) < len(data.types):
        raise InputError("data.types must name each class once, as in Car,Pedestrian.")
    if len(data.paste) not in (0, 1, len(data.types)):
        raise InputError(
            f"data.paste has {len(data.paste)} numbers and data.types {len(data.types)} classes. "
            "Give one number, or one per class."
        )


TASK_RULES = {
    "video": (_check_geometry, _check_clips, _check_multigrid),
    "action": (_check_geometry, _check_clips, _check_action),
    "image": (_check_geometry, _check_pictures),
    "reid": (_check_geometry, _check_pictures),
    "lidar": (_check_lidar,),
}
