# log rho
name: log
