"""The checks of `sidewatch doctor`.

A running daemon is asked what it sees, since it may have other rights than whoever runs the
command. With no daemon, each check tries what the daemon would, as the current user.
"""
