# MinAtar's Freeway: cross eight lanes of traffic
defaults:
  - /rules/minatar@_here_
  - _self_

name: freeway
