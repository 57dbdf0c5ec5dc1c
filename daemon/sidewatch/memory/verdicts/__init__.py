"""Bypass, sync or unverified; and the audit of writable stores. No I/O."""
