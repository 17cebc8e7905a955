# max(0, u)^2: the gradient decays to zero at the margin
name: squared_hinge
