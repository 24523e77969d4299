"""Telling a URL from a path, and showing one without its credentials."""

import re
from pathlib import Path

from simlog.schemas.errors import UsageError

# A Path keeps one of the two slashes. A single letter before the colon is a Windows drive.
_URL = re.compile(r"([A-Za-z][A-Za-z0-9+]+):[/\\]+(.*)", re.DOTALL)


def as_url(place: object) -> str | None:
    """The URL that a text or a `Path` holds, or None if it is a path."""
    if not isinstance(place, str | Path) or not (found := _URL.fullmatch(str(place))):
        return None
    scheme = found[1].lower()
    if isinstance(place, str) and place.startswith("://", len(scheme)):
        return scheme + place[len(scheme) :].rstrip("/")
    return f"{scheme}://{'/' if scheme == 'file' else ''}{found[2]}".replace("\\", "/")


def shown_url(url: str) -> str:
    """Without a user, a password or a query, any of which may be a secret."""
    return re.sub(r"://.*@", "://***@", url, flags=re.DOTALL).partition("?")[0]


def refuse_url(place: object) -> None:
    """For a place that must be local. Taken as a path, it would make a folder called `s3:`."""
    if url := as_url(place):
        raise UsageError(
            f"{shown_url(url)} is a URL, and this must be a local path.",
            "Work in a local folder, and copy it with `simlog push` or `simlog pull`.",
        )
