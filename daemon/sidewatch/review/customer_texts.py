"""Which texts stand for a customer, and how widely each may be taken out."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from posixpath import basename, dirname

from sidewatch.journal.erasure import Storage
from sidewatch.review.customer import Customer
from sidewatch.review.mentions import Literals, Mentions, spellings
from sidewatch.stores import versions

MIN_FILE_NAME, MIN_LINE = 8, 20
"""What is shorter than these turns up in other people's texts by chance."""


class CustomerTexts:
    """The texts that stand for one customer, in a set for each kind of place.

    The surer it is that a text is about the customer, the more of it is taken out.
    """

    def __init__(self, customer: Customer, storages: Sequence[Storage]) -> None:
        if prefix := (customer.prefix or "").rstrip("/"):
            names = {basename(prefix)}
            self.sure = {folder + prefix for folder in customer.folders - customer.shared_folders}
            folders = {prefix[1:], *self.sure} if prefix.count("/") > 1 else {prefix, *self.sure}
        else:
            names = customer.folders | customer.display_names | customer.store_ids
            self.sure = customer.store_ids | (customer.mount_points - customer.other_mount_points)
            folders = customer.mount_points
        spared = set(_others_with(names, customer))
        taken = {each.casefold() for each in spared}
        distinct = {name for name in names if name.casefold() not in taken}
        spared = {each for each in spared if each.casefold() not in map(str.casefold, names)}
        quotations = Literals(_quotations(customer, storages))
        below = {path.removeprefix(prefix) for _, path in customer.own.paths}
        mentions = partial(Mentions, spared=spared, paths=below)

        self.anywhere = mentions(self.sure)
        """For any text at all: what cannot mean anybody else."""
        self.paths = mentions(folders)
        """The customer's folders, in a session that had the store."""
        self._distinct = distinct
        self.in_others = mentions(folders, distinct)
        """For what such a session did for another customer, whose notes may have the same lines."""
        self.in_shared = mentions(folders, distinct, quotations)
        """For the rest of such a session."""
        self.in_own = mentions(folders, names, quotations)
        """For a session that served this customer alone."""
        others = {f"{store}{dirname(path)}" for store, path in customer.others.paths}
        if prefix:  # The folders above the customer's are everybody's.
            others -= {each for each in others for own in self.sure if own.startswith(f"{each}/")}
        self.others_paths = Literals(
            spellings(
                [
                    *(f"{each}/" for each in (*others, *customer.other_mount_points)),
                    *(store + path for store, path in customer.others.paths),
                ]
            )
        )

    def has_path(self, text: str) -> bool:
        """Whether a text names a file of the customer's, also by a path that starts in mid-way."""
        has_folder = any(f"{name}/" in text for name in self._distinct)
        return self.paths.are_in(text) or (has_folder and self.in_others.are_in(text))


def _others_with(names: set[str], customer: Customer) -> Iterator[str]:
    """Yield the other stores' names, and the parts of others' paths, that contain a name."""
    sought = [name.casefold() for name in names]

    def has_name(text: str) -> bool:
        return any(name in text.casefold() for name in sought)

    yield from filter(has_name, customer.other_names | customer.other_mount_points)
    for store, path in customer.others.paths:
        segments = path.split("/")
        for count, segment in enumerate(segments, 1):
            if has_name(segment):
                start = "/".join(segments[:count])
                yield from (segment, store + start)
                if count > 2 and not (customer.prefix or "").endswith(f"{start}/"):
                    yield start


def _quotations(customer: Customer, storages: Sequence[Storage]) -> set[str]:
    """Return the lines and file names that the customer has, and nobody else is known to have."""
    below = {path.removeprefix(customer.prefix or "/") for _, path in customer.own.paths}
    own = below | {segment for path in below for segment in path.split("/")}
    own = {name for name in own if len(name) >= MIN_FILE_NAME}
    for storage in storages:
        for copy in storage.copies():
            if versions.short(copy.sha256) in customer.own.contents:
                own.update(_lines(copy.data))
    sought = Literals(own)
    for text in _others_texts(customer, storages):
        own.difference_update(match[0].decode() for match in sought.matches(text))
    return spellings(own)


def _others_texts(customer: Customer, storages: Sequence[Storage]) -> Iterator[bytes]:
    yield "\n".join(path for _, path in customer.others.paths).encode()
    for storage in storages:
        for copy in storage.copies():
            key = versions.short(copy.sha256)
            is_elsewhere = copy.store not in customer.folders and key not in customer.own.contents
            if key in customer.others.contents or is_elsewhere:
                yield copy.data


def _lines(data: bytes) -> Iterable[str]:
    lines = map(str.strip, data.decode(errors="replace").splitlines())
    return (line for line in lines if len(line) >= MIN_LINE)
