# rho^2 - 1
name: square
