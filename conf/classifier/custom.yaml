# Your own function of (log_new, log_old): classifier.fn=module.function
name: custom
fn: ???  # imported from the working directory
