"""Secrets, planted instructions and users' rules: bytes in, matches out.

Workers import this, so it imports nothing else of sidewatch, and compiles its rules on first use.
"""

from sidewatch.content.addresses import addresses
from sidewatch.content.matches import Match
from sidewatch.content.rules import INSTRUCTION, SECRET, USERS, Rule
from sidewatch.content.scanner import Scanner

__all__ = ["INSTRUCTION", "SECRET", "USERS", "Match", "Rule", "Scanner", "addresses"]
