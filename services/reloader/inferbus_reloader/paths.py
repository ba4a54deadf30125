"""Looks for a version's folder before any replica is asked for it: a missing one can wedge a server."""

import fsspec

from inferbus_schemas.fleets import Model


def missing_folder(model: Model, versions: set[int], *, must_see: bool) -> str | None:
    """Returns why the versions cannot be loaded, if that can be told from here."""
    try:
        files, root = fsspec.url_to_fs(model.base_path)
        names = [str(entry).rstrip("/").rpartition("/")[2] for entry in files.ls(root, detail=False)]
    except Exception as error:  # each storage library has errors of its own
        return f"the reloader cannot see {model.base_path}: {error}" if must_see else None
    absent = versions - {int(name) for name in names if name.isascii() and name.isdigit()}
    return f"there is no folder {min(absent)} in {model.base_path}" if absent else None
