"""What the content checks remember, so that they repeat neither their work nor a finding."""

from typing import NamedTuple


class Checked(NamedTuple):
    """The result of the content checks on one version of one file of one store."""

    time: float
    rules: str
    """Stands for all that its outcome depends on."""
    finding_ids: tuple[str, ...]


class Sighting(NamedTuple):
    """One match, or one address, in one store."""

    finding_id: str | None = None
    held: bool = False
    """True for a sure secret that the server is not known to have."""
    session: str | None = None
    """The session in which it was reported, or the mount if no hook names one."""
