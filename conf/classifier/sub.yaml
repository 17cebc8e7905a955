# pi_new - pi_old
name: sub
