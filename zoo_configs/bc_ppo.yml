# Behavioural cloning, then stock PPO, in the format of RL Baselines3 Zoo; see docs/zoo.md. Whatever is not set keeps the constructor's default.

default:
  n_timesteps: !!float 1e6

CartPole-v1:
  n_timesteps: !!float 5e4

MountainCar-v0:
  n_timesteps: !!float 2e5

MountainCarContinuous-v0:
  n_timesteps: !!float 1e5

Pendulum-v1:
  n_timesteps: !!float 2e5

SILfD/Chain-v0:
  n_timesteps: !!float 1e5

SILfD/CartpoleSwingupSparse-v0: &control
  n_timesteps: !!float 4e5
  n_envs: 8
  n_steps: 256
  batch_size: 256
  normalize: true

SILfD/CheetahRunSparse-v0: *control
SILfD/WalkerRunSparse-v0: *control
SILfD/HopperHopSparse-v0: *control
