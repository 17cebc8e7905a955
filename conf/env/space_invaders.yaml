# MinAtar's Space Invaders: shoot the aliens before they land
defaults:
  - /rules/minatar@_here_
  - _self_

name: space_invaders
