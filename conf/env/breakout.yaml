# MinAtar's Breakout: clear the bricks with a paddle and a ball
defaults:
  - /rules/minatar@_here_
  - _self_

name: breakout
