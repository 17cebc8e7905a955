"""Rainbow: DQN with six improvements, each of which can be disabled."""
