"""`regionmill demo`: the whole pipeline on images that need no download."""
