# sqrt(rho) - 1
name: root
