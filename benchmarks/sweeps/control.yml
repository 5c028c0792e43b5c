# Figure 3 of the SILfD paper: sparse DeepMind Control. About 6 core-hours.
# The on-policy methods have the same PPO settings, from zoo_configs/.
# Those that do not standardise their inputs by the demonstrations get VecNormalize for it.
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
  25 demos: {n_good: 25, n_useless: 0}

methods:
  SILfD: {algo: silfd}
  SILfD (paper): {algo: silfd, preset: paper, normalize: true}
  SILfIL: {algo: silfil}
  SILfIL (paper): {algo: silfil, preset: paper, normalize: true}
  SIL: {algo: sil}
  BCSIL: {algo: bcsil}
  BC then PPO: {algo: bc_ppo}
  POfD: {algo: pofd}
  BC: {algo: bc}
  Decision Transformer: {algo: dt}
  DDPGfD: {algo: ddpgfd, n_timesteps: 5e4}
