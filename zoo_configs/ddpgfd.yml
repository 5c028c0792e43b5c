# DDPGfD, in the format of RL Baselines3 Zoo; see docs/zoo.md. Whatever is not set keeps the constructor's default.

default:
  n_timesteps: !!float 1e5

MountainCarContinuous-v0:
  n_timesteps: !!float 3e4

Pendulum-v1:
  n_timesteps: !!float 2e4
