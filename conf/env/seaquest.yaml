# MinAtar's Seaquest: rescue divers, shoot fish, surface for air
defaults:
  - /rules/minatar@_here_
  - _self_

name: seaquest
