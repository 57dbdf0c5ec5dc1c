"""The socket that hooks connect to, and the messages that they send on it."""
