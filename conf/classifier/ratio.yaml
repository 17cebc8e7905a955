# rho - 1, with rho = pi_new / pi_old: PPO-clip's classifier
name: ratio
