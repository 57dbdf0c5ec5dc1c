"""The HTTP client and server that the daemon's parts share, both on aiohttp."""
