"""The daemon as a hub: it takes the records of sandboxes into its own journal."""
