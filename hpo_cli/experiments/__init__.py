"""`hpo reproduce`: predefined experiments that are trained, recorded and reported together."""
