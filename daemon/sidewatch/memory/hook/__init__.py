"""The hook's socket, its wire, and which hook speaks for which mount."""
