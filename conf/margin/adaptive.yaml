# Per state, from the old policy's mass on positive and negative labels (Equation 13)
name: adaptive
alpha: 0.5  # between 0 and 1
schedule: constant  # or linear: the margin decays to 0 over the budget
