"""`inhouse env`: the settings that point a client at a server."""
