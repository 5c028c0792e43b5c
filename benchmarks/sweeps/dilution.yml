# The tasks and learning rates of control.yml, with a few demonstrations among random episodes. About 20 core-minutes.
envs:
  SILfD/CartpoleSwingupSparse-v0: {n_timesteps: 2e5}
  SILfD/CheetahRunSparse-v0: {n_timesteps: 2e5, learning_rate: 1e-3}
  SILfD/WalkerRunSparse-v0: {n_timesteps: 4e5, eval_episodes: 30} # on these two, much depends on the starting pose
  SILfD/HopperHopSparse-v0: {n_timesteps: 2e5, eval_episodes: 30}
seeds: 3
n_evaluations: 5
eval_episodes: 10
eval_envs: 30

demos:
  5 demos + 20 random: {n_good: 5, n_useless: 20}

methods:
  SILfD: {algo: silfd, batch_size: 256, normalize: {norm_obs: false, norm_reward: true}} # as the others have in zoo_configs/
  BC then PPO: {algo: bc_ppo}
  POfD: {algo: pofd}
