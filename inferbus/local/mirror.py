"""The user's Maven mirror, if they have one."""

import os
import re
from pathlib import Path
from urllib.parse import quote
from xml.etree import ElementTree

from inferbus.errors import InferbusError

_COVERS_CENTRAL = {"central", "*", "external:*"}


def find_mirror() -> str | None:
    """Returns INFERBUS_MAVEN_MIRROR, or else the mirror of `central` in ~/.m2/settings.xml, with its login."""
    if url := os.environ.get("INFERBUS_MAVEN_MIRROR"):
        return url.rstrip("/")
    path = Path.home() / ".m2" / "settings.xml"
    if not path.is_file():
        return None
    try:
        settings = ElementTree.parse(path)
    except (ElementTree.ParseError, OSError) as error:
        raise InferbusError(f"cannot read {path} ({error}); mend it, or set INFERBUS_MAVEN_MIRROR") from None
    # As in Maven, a mirror of exactly `central` beats an earlier wildcard.
    for mirror in sorted(settings.iterfind(".//{*}mirror"), key=lambda node: _text(node, "mirrorOf") != "central"):
        covered = {name.strip() for name in _text(mirror, "mirrorOf").split(",")}
        if covered & _COVERS_CENTRAL and "!central" not in covered:
            url = _text(mirror, "url").rstrip("/")
            for server in settings.iterfind(".//{*}server"):
                if _text(server, "id") == _text(mirror, "id") and _text(server, "username"):
                    login = ":".join(quote(_text(server, name), safe="") for name in ("username", "password"))
                    return url.replace("://", f"://{login}@", 1)
            return url
    return None


def _text(node: ElementTree.Element, child: str) -> str:
    text = node.findtext(f"{{*}}{child}", "").strip()
    return re.sub(r"\$\{env\.(\w+)\}", lambda match: os.environ.get(match[1], ""), text)
