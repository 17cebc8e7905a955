# Your own function of (log_old, label): margin.fn=module.function
name: custom
fn: ???  # imported from the working directory
schedule: constant  # or linear: the margin decays to 0 over the budget
