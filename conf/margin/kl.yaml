# The largest change within a KL divergence bound, so wider for low-probability actions
name: kl
delta: 0.001  # the KL bound, in nats
schedule: constant  # or linear: the margin decays to 0 over the budget
