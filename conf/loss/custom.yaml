# Your own function of (score, label, margin): loss.fn=module.function
name: custom
fn: ???  # imported from the working directory
