# The hinge, with zero gradient for a negative label whose score exceeds a cap
name: capped_hinge
cap: 2.0
