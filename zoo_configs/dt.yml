# Decision Transformer, in the format of RL Baselines3 Zoo; see docs/zoo.md. Whatever is not set keeps the constructor's default.
# n_timesteps counts gradient steps.

default:
  n_timesteps: !!float 3e3

SILfD/Chain-v0:
  n_timesteps: !!float 5e2
