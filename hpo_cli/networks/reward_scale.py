"""Running statistics that scale rewards."""

from hpo_cli.networks.normalization import RunningMoments


class RewardScale(RunningMoments):
    """The running moments of each episode's discounted reward sum."""

    def __init__(self) -> None:
        super().__init__(1)

    def compute_divisor(self) -> float:
        """Return the divisor of rewards. The mean's term bounds the values if returns hardly vary."""
        return (self.variance.item() + (self.mean.item() / 10) ** 2) ** 0.5 or 1.0
