"""Random problems that mix features, and a plain dense reference to compare their fits with."""
