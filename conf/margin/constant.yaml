# The same in every state
name: constant
epsilon: 0.1
epsilon_positive: null  # a separate margin for positive labels
schedule: constant  # or linear: the margin decays to 0 over the budget
