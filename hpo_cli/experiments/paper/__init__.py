"""The figures of the HPO paper, and the verdicts on its claims."""
