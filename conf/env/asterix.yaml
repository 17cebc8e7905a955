# MinAtar's Asterix: collect gold and dodge enemies
defaults:
  - /rules/minatar@_here_
  - _self_

name: asterix
