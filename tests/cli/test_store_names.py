"""A store's name, in any script, means the folder that the service makes of it."""

import unicodedata

import pytest

from sidewatch.stores.identity import StoreIdentity


@pytest.mark.parametrize(
    ("name", "folder"),
    [
        ("Política de reembolsos", "pol-tica-de-reembolsos"),
        (unicodedata.normalize("NFD", "Política de reembolsos"), "pol-tica-de-reembolsos"),
        ("Política de reembolsos", "politica-de-reembolsos"),
        ("Política*", "pol-tica-de-reembolsos"),
        ("Größen & Maße", "gr-en-ma-e"),
        ("Équipe d'été", "quipe-d-t"),
        ("返金ポリシー v2", "v2"),
    ],
)
def test_a_name_matches_its_folder(name, folder):
    assert StoreIdentity(folder).is_named([name])


@pytest.mark.parametrize(
    ("name", "store"),
    [
        ("顧客*", StoreIdentity("notes")),
        ("*ü*", StoreIdentity("team-notes")),
        ("返金", StoreIdentity("notes")),
        ("返金 notes", StoreIdentity("notes", "memstore_1", "Notes")),
    ],
)
def test_what_is_left_of_a_name_matches_no_other_store(name, store):
    assert not store.is_named([name])
