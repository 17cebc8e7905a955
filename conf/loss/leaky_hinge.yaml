# max(u, slope * u): the gradient beyond the margin is scaled by slope
name: leaky_hinge
slope: 0.01  # at most 1; a negative slope penalizes exceeding the margin
