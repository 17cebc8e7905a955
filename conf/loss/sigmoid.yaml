# 4 / tau * sigmoid(tau * u): the gradient decays on both sides of the margin
name: sigmoid
tau: 1.05
tau_positive: null  # a separate tau for positive labels
