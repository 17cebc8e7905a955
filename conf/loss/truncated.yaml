# -label * score, which grows only as a logarithm above the margin: the gradient is never zero
name: truncated
