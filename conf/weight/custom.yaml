# Your own function of the advantages: weight.fn=module.function
name: custom
fn: ???  # imported from the working directory
