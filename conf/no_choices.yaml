# The groups, with no option selected. User files are composed on this, so their values stay apart from the defaults.
defaults:
  - env: null
  - agent: null
  - network: null
  - classifier: null
  - margin: null
  - weight: null
  - loss: null
