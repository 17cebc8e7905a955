"""The PyTorch modules and action distributions that the agents share."""
