"""Finds a model in a model store, and brings it to where TorchServe can read it."""

import tempfile
from pathlib import Path, PurePosixPath

import fsspec
from fsspec.implementations.local import LocalFileSystem

from inferbus.errors import ConfigError
from inferbus.payload import redact


def fetch_model(store: str, model: str, download_dir: Path | None) -> Path:
    """Returns the local path of the archive or folder named after the model, or of the only one in the store."""
    try:
        files, root = fsspec.url_to_fs(store)
        entries = [root] if root.endswith(".mar") else files.ls(root, detail=False)
        found = {
            PurePosixPath(entry).name.removesuffix(".mar"): entry
            for entry in entries
            if (files.isfile(entry) if entry.endswith(".mar") else files.exists(f"{entry}/MAR-INF/MANIFEST.json"))
        }
        if model not in found and len(found) != 1:
            holds = f"it holds {', '.join(sorted(found))}" if found else "it holds no .mar file and no model folder"
            raise ConfigError(f"the model store {redact.urls(store)} has no model {model}: {holds}")
        entry = found.get(model) or found.popitem()[1]
        if isinstance(files, LocalFileSystem):
            return Path(entry)
        local = (download_dir or Path(tempfile.mkdtemp(prefix="inferbus-model-"))).absolute() / PurePosixPath(
            entry
        ).name
        local.parent.mkdir(parents=True, exist_ok=True)
        folder = not entry.endswith(".mar")
        files.get(f"{entry}/" if folder else entry, str(local), recursive=folder)
    except (OSError, ImportError, ValueError) as error:
        reason = "it does not exist" if isinstance(error, FileNotFoundError) else error
        raise ConfigError(redact.urls(f"cannot read the model store {store}: {reason}")) from None
    return local
