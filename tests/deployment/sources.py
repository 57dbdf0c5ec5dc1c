"""What a build needs of the repository."""

import shutil

from harness import needs


def copy_sources(folder):
    ignore = shutil.ignore_patterns("__pycache__")
    shutil.copytree(needs.REPOSITORY / "daemon", folder / "daemon", ignore=ignore)
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(needs.REPOSITORY / name, folder)
    return folder
