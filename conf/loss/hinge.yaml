# max(0, u), with u = margin - label * score: the gradient is zero beyond the margin
name: hinge
