"""Says which stage of the input is slow, and which key to change."""

from ml_collections import ConfigDict

from tftrain.data.timing import LoaderTime


def input_bottleneck_message(input_wait: float, loading: LoaderTime, data: ConfigDict) -> str:
    """Returns the warning for a run whose devices wait for their input.

    Args:
        input_wait: the share of the time in which the devices waited.
        loading: the loaders' time, summed over all towers so far.
        data: the config's data section.
    """
    is_reading = loading.reading > loading.total / 2
    if is_reading:
        stage = "reading and decoding files"
        stage_seconds = loading.reading
        lighter_work = "store smaller files"
    else:
        stage = "augmenting, and the rest of Split.load"
        stage_seconds = loading.total - loading.reading
        lighter_work = "augment less, or lower data.resize"

    sentences = [
        f"Loading examples is the limit: the devices wait for input {input_wait:.0%} of the time, "
        f"and {stage_seconds / loading.total:.0%} of the loaders' time goes to {stage}."
    ]
    if is_reading and "cache_gb" in data:
        verb = "If this is past the first epoch, raise" if data.cache_gb else "Set"
        sentences.append(f"{verb} data.cache_gb, to decode each file only once.")
    if loading.on_core < loading.total / 2:
        sentences.append(
            f"The loaders are on a core only {loading.on_core / loading.total:.0%} of their time. "
            "If they wait for a disk or a network, raise data.threads, or data.processes if they "
            "are processes. If they are threads that wait for Python's lock, set data.processes."
        )
    else:
        sentences.append(
            f"Give them more cores (data.threads or data.processes), or {lighter_work}."
        )
    return " ".join(sentences)
