# The off-policy algorithms, in the format of RL Baselines3 Zoo; see docs/zoo.md. Whatever is not set keeps the constructor's default.

default:
  n_timesteps: !!float 1e5

CartPole-v1:
  n_timesteps: !!float 5e4

MountainCarContinuous-v0:
  n_timesteps: !!float 3e4

Pendulum-v1:
  n_timesteps: !!float 2e4

SILfD/Chain-v0:
  n_timesteps: !!float 1e4

SILfD/Pommerman-v0: &pommerman
  n_timesteps: !!float 2e5
  gamma: 0.997

SILfD/PommermanSmall-v0: *pommerman
