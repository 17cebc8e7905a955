# Each sample is weighted by the magnitude of its advantage
name: advantage
