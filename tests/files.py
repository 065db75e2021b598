"""Lays out small data sets on disk."""


def make_files(root, *empty_files, **contents):
    """Creates empty files, and files with this text or these bytes, below `root`. Returns it."""
    for name, content in (dict.fromkeys(empty_files, b"") | contents).items():
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return root
