"""A finding's message for places that must not hold content."""

from sidewatch.findings.records import Finding


def unquoted(finding: Finding) -> str:
    """Return a finding's message without the attribute value that it quotes.

    A wrong value may be anything, such as an exception's text in `result.status`.
    """
    if finding.rule not in ("attribute_type", "attribute_value"):
        return finding.message
    wanted, quotes_value, _ = finding.message.partition(", but is ")
    return f"{wanted}." if quotes_value else f"{finding.attribute} has a value that is not allowed."
