"""Settings, where they come from, and credentials.

`settings` is the whole file, as frozen types. `sources` fills it from TOML, the environment and
flags.
"""
