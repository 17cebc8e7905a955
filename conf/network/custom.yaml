# Your own function from the observation space to a feature extractor module: network.fn=module.function
name: custom
fn: ???  # imported from the working directory
