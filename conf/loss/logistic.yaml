# t * log(1 + exp(u / t)): a smooth hinge
name: logistic
temperature: 0.1  # t: the width of the transition around the margin
