"""Run the commands as `python -m sidewatch`."""

from sidewatch.cli import main

main()
