"""Which store a folder holds, and which names in the settings or a command mean it."""

import re
import unicodedata
from collections.abc import Iterable
from fnmatch import fnmatchcase
from typing import NamedTuple


class StoreIdentity(NamedTuple):
    """The names of one store: its folder and, where they are known, its id and display name."""

    folder: str
    id: str | None = None
    """The store's id on the server, from the marker or the hook."""
    display_name: str | None = None

    @property
    def key(self) -> str:
        """The id outlives mounts and changes of name. A folder stands in until it is known."""
        return self.id or self.folder

    def is_named(self, patterns: Iterable[str]) -> bool:
        """Whether one of these names, paths or globs means this store.

        A name also matches the folder that is made from it: "Refund Policy", refund_policy.
        """
        names = [name.casefold() for name in self if name]
        for given in patterns:
            if given.startswith("/"):
                given = given.rstrip("/").rpartition("/")[2]
            # Many names give one folder, so this is only for a store whose own name is unknown.
            if not self.display_name and _gives_folder(given, self.folder):
                return True
            pattern = given.casefold()
            if any(name == pattern or fnmatchcase(name, pattern) for name in names):
                return True
            if (slug := _slug(pattern)) and any(fnmatchcase(_slug(n), slug) for n in names):
                return True
        return False


def folder_for(name: str, keep: str = "") -> str:
    """The folder that the service makes of a name: "Política 2" gives `pol-tica-2`.

    It is empty for a name with no ASCII letter or digit. The characters in `keep` stay.
    """
    lower = unicodedata.normalize("NFC", name).lower()
    return re.sub(f"[^a-z0-9{re.escape(keep)}]+", "-", lower).strip("-")


def _gives_folder(pattern: str, folder: str) -> bool:
    wanted = folder_for(pattern, keep="*?")
    # A glob that has lost most of its letters would match other stores: "顧客*" leaves "*".
    if 2 * sum(map(str.isalnum, wanted)) > sum(map(str.isalnum, pattern)):
        return fnmatchcase(folder, wanted)
    return folder == wanted


def _slug(name: str) -> str:
    unaccented = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFKD", name))
    return re.sub(r"(?:[^\w*?]|_)+", "-", unaccented).strip("-")
