# The on-policy algorithms' budgets, rollouts and horizons, in the format of RL Baselines3 Zoo; see docs/zoo.md.
# An algorithm's other files are laid over this one. Whatever none sets keeps the constructor's default.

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

SILfD/CheetahRunSparse-v0: *control
SILfD/WalkerRunSparse-v0: *control
SILfD/HopperHopSparse-v0: *control

SILfD/Pommerman-v0: &pommerman
  n_timesteps: !!float 1e6
  n_envs: 32
  vec_env_wrapper: sb3_silfd.envs.pommerman.vec_env.batched
  n_steps: 128
  gamma: 0.997

SILfD/PommermanSmall-v0: *pommerman
