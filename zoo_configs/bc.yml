# BC, in the format of RL Baselines3 Zoo; see docs/zoo.md. Whatever is not set keeps the constructor's default.
# n_timesteps counts gradient steps.

default:
  n_timesteps: !!float 5e3

SILfD/Chain-v0:
  n_timesteps: !!float 1e3

SILfD/Pommerman-v0: &pommerman
  n_timesteps: !!float 5e3
  l2_coef: !!float 1e-4

SILfD/PommermanSmall-v0: *pommerman
