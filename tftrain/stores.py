"""Requests to object stores, through fsspec. A URL never holds a secret, so any may be shown."""

from __future__ import annotations

import contextlib
import functools
import re
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Any, TypeVar

from tftrain.errors import InputError, OutageError

if TYPE_CHECKING:
    from fsspec import AbstractFileSystem

T = TypeVar("T")
Details = dict[str, Any]  # An entry of a listing, as fsspec gives it.

MAX_IN_FLIGHT = 128  # Requests of one process.
PART_BYTES = 2**24  # Of one request for a large object.

_SCHEME = re.compile(r"(\w+::)*(?P<scheme>[A-Za-z][\w+.-]*)://")
_EXTRAS = {"s3": "s3", "gs": "gcs"}  # By scheme.
_BACK_OFF_SECONDS = (0.1, 0.4, 1.6)
_TIMEOUT_SECONDS = 20
_VERSION_FIELDS = ("ETag", "etag", "generation", "mtime", "LastModified", "created")


class StoreError(OutageError):
    """A store does not answer, or refuses a request."""


class ChangedError(OutageError):
    """An object is no longer of the version that was listed."""


def is_url(text: str) -> bool:
    """Whether a text starts with a scheme such as s3://."""
    return bool(_SCHEME.match(text))


def checked_url(text: str, what: str) -> str:
    """Returns a URL in its plain form, with no request. `what` names its key or flag.

    Raises:
        InputError: The URL may hold a secret, or is not that of an object store.
    """
    if not is_url(text):
        raise InputError(f"{what} is no URL. Write it as s3://BUCKET/FOLDER.")
    scheme, _, path = text.partition("://")
    scheme = scheme.lower()
    # A secret key may itself have a slash, so the @ need not be in the first part.
    if re.search(r"^[^/]*[@:]|\?", path):
        raise InputError(
            f"{what} seems to hold credentials or options, which the run would store and log. "
            f"Write it as {scheme}://BUCKET/FOLDER, and put those in the usual variables, such as "
            "AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and AWS_ENDPOINT_URL."
        )
    if scheme not in _EXTRAS:
        raise InputError(
            f"{what} starts with {scheme}://, which is not supported. Use "
            f"{' or '.join(f'{known}://' for known in _EXTRAS)}."
        )
    parts = [part for part in path.split("/") if part]
    if not parts or {".", ".."}.intersection(parts):
        raise InputError(f"{what} is {text}. Write it as {scheme}://BUCKET/FOLDER.")
    return f"{scheme}://{'/'.join(parts)}"


def request(url: str, call: Callable[[AbstractFileSystem], T]) -> T:
    """Makes a request about a URL, and repeats it a few times, ever more slowly, if it fails.

    Raises:
        FileNotFoundError: The store says that there is no such object or bucket.
        StoreError: It refuses, or has not answered any try.
        InputError: The package for this store is not installed.
    """
    store = _file_system(url.partition("://")[0])
    pauses = iter(_BACK_OFF_SECONDS)
    while True:
        try:
            return call(store)
        except FileNotFoundError:
            raise
        except Exception as error:  # Each store's library has errors of its own.
            pause = next(pauses, None)
            if pause is None or _is_refusal(error):
                raise _store_error(url, error) from None
        time.sleep(pause)


def read(url: str, start: int = 0, stop: int | None = None) -> bytes:
    """Returns an object's bytes between two positions, with one request. It raises as `request`."""
    if start or stop:
        return request(url, lambda store: store.cat_file(url, start=start, end=stop))
    # Or s3fs would first ask for the size, to see whether to fetch the object in parts.
    options = {"max_concurrency": 1} if url.startswith("s3:") else {}
    return request(url, lambda store: store.cat_file(url, **options))


def read_of_version(url: str, start: int, stop: int, version: str) -> bytes:
    """Does what `read` does, but raises a `ChangedError` if the object is of another version."""
    if url.startswith("s3:"):
        data, present = request(url, lambda store: _read_with_etag(store, url, start, stop))
    else:
        data = read(url, start, stop)
        present = version_of(details_of(url))
    if present != version:
        raise ChangedError(f"{url} has changed since the run started")
    return data


def read_in_parts(url: str, size: int, version: str, at_once: int = 1) -> Iterator[bytes]:
    """Yields an object of any size, part after part. It raises as `read_of_version`."""

    def read_part(start: int) -> bytes:
        return read_of_version(url, start, min(start + PART_BYTES, size), version)

    starts = range(0, size, PART_BYTES)
    for first in range(0, len(starts), at_once):
        with ThreadPoolExecutor(at_once) as pool:
            parts = list(pool.map(read_part, starts[first : first + at_once]))
        yield from parts


def details_of(url: str) -> Details:
    """Returns what the store says of an object or a folder. It raises as `request`."""
    return request(url, lambda store: store.info(url))


def entries(url: str) -> dict[str, Details]:
    """Returns what lies directly in a folder, by name. It raises as `request`."""
    return _by_name(url, request(url, lambda store: store.ls(f"{url}/", detail=True)))


def objects_below(url: str) -> dict[str, Details]:
    """Returns all objects below a folder, by their paths from there. It raises as `request`."""
    return _by_name(url, request(url, lambda store: store.find(url, detail=True)).values())


def require_bucket(url: str, what: str) -> None:
    """Refuses a URL whose bucket does not exist. `what` names its key or flag."""
    scheme, _, path = url.partition("://")
    bucket = path.partition("/")[0]
    try:
        request(url, lambda store: store.info(f"{scheme}://{bucket}"))
    except FileNotFoundError:
        raise InputError(
            f"{what} is {url}, but the store has no bucket {bucket}. Check its name, and for a "
            "store other than Amazon's, AWS_ENDPOINT_URL."
        ) from None


def version_of(details: Details) -> str:
    """Returns text that changes when an object does, from its entry in a listing."""
    versions = (details[name] for name in _VERSION_FIELDS if details.get(name))
    return str(next(versions, "")).strip('"')


def forget_connections() -> None:
    """Has the next request connect anew, with the endpoint and credentials that hold by then."""
    _file_system.cache_clear()


def _by_name(url: str, listed: Iterable[Details]) -> dict[str, Details]:
    prefix = f"{url.partition('://')[2]}/"
    by_name = {details["name"].removeprefix(prefix): details for details in listed}
    by_name.pop("", None)  # Consoles mark a folder with an object that has its name and a slash.
    return by_name


@functools.cache
def _file_system(scheme: str) -> AbstractFileSystem:
    try:
        import fsspec

        options: dict[str, Any] = {"use_listings_cache": False, "skip_instance_cache": True}
        if scheme == "s3":
            options["config_kwargs"] = _s3_client_settings(fsspec.config.conf.get("s3", {}))
        store = fsspec.filesystem(scheme, **options)
    except ImportError:
        raise InputError(
            f"{scheme}:// needs a package that is not installed. In tftrain's folder, run: "
            f'pip install ".[{_EXTRAS[scheme]}]"'
        ) from None
    store.retries = 1  # Ours would multiply those of the library.
    return store


def _read_with_etag(store: Any, url: str, start: int, stop: int) -> tuple[bytes, str]:
    """S3's answer has the version, which spares a second request, but `cat_file` drops it."""
    from fsspec.asyn import sync

    async def get() -> tuple[bytes, str]:
        bucket, key, _ = store.split_path(url)
        part = f"bytes={start}-{stop - 1}"
        answer = await store._call_s3(
            "get_object", Bucket=bucket, Key=key, Range=part, **store.req_kw
        )
        with contextlib.closing(answer["Body"]) as body:
            return await body.read(), version_of(answer)

    return sync(store.loop, get)


def _s3_client_settings(users_options: dict[str, Any]) -> dict[str, Any]:
    ours = {
        "max_pool_connections": MAX_IN_FLIGHT,
        "retries": {"total_max_attempts": 1},
        "read_timeout": _TIMEOUT_SECONDS,
    }
    return ours | users_options.get("config_kwargs", {})


def _is_refusal(error: Exception) -> bool:
    return isinstance(error, PermissionError) or "Credential" in type(error).__name__


def _store_error(url: str, error: Exception) -> StoreError:
    reason = (str(error) or type(error).__name__).rstrip(".")
    reason = re.sub(r"[^\s/:]+:(?!//)\S*@", "", reason)  # An endpoint may have a password.
    if _is_refusal(error):
        return StoreError(
            f"The store refuses {url} ({reason}). Check the credentials, such as "
            "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, and their rights."
        )
    return StoreError(
        f"The store of {url} does not answer ({reason}). Check the network and the endpoint."
    )
