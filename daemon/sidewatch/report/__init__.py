"""One HTML page about a period: what it is made from, and how it is drawn."""
