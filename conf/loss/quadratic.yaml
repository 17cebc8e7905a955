# u^2 / (2 * margin): also penalizes a sample beyond its margin
name: quadratic
