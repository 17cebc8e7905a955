# Hinge Policy Optimization with a neural policy and a Q head
defaults: [shared/on_policy@_here_, _self_]
name: hpo
n_steps: 64  # steps of each sub-environment in a rollout
batch_size: 256  # null is the whole rollout
n_epochs: 10  # passes over a rollout
vf_coef: 0.8  # weight of the Q head's squared error
max_kl: null  # skip the gradient step on a minibatch whose KL divergence from the old policy reaches this
dueling: false  # Q = V + A - sum pi * A
labels: q  # labels and weights from the Q head; gae takes them from the unnormalized GAE advantage
trace: v  # GAE's TD errors use V(s); with q, the trace's later errors use Q(s, a)
critic: q  # a Q head; auto is a V head if no setting needs Q
scale_advantages: false  # divide a rollout's advantages by their root mean square before they become weights
