"""Calls a test module's function on a simulated host."""

_PATIENCE_SECONDS = 600


def start(host, function, *arguments):
    return host.submit(f"{function.__module__}:{function.__name__}", *arguments)


def result(future):
    return future.result(_PATIENCE_SECONDS)


def call(host, function, *arguments):
    return result(start(host, function, *arguments))
