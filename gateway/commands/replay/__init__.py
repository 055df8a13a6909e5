"""`inhouse replay`: a recorded request is served again, and its two records are compared."""
