"""What a store, a mount and a file's state are: plain records that any part may import."""
