# @package _global_
# Any agent on an Atari game.
steps: 3_000_000
