# The tasks and budget of control.yml, with a few demonstrations hidden among random episodes. About 1.5 core-hours.
envs:
  - SILfD/CartpoleSwingupSparse-v0
  - SILfD/CheetahRunSparse-v0
  - SILfD/WalkerRunSparse-v0
  - SILfD/HopperHopSparse-v0
seeds: 3
n_timesteps: 5e5
n_evaluations: 10
eval_episodes: 5

demos:
  5 demos + 20 random: {n_good: 5, n_useless: 20}

methods:
  SILfD: {algo: silfd}
  BC then PPO: {algo: bc_ppo}
  POfD: {algo: pofd}
