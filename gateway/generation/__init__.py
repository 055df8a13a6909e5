"""One internal request in, one stream of events out. Every route is a translation of these."""
