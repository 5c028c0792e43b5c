# SILfD against the usual practice on sparse cheetah, with clean and with diluted demonstrations. About 10 core-minutes.
# Both have the same PPO settings, from zoo_configs/.
envs: [SILfD/CheetahRunSparse-v0]
seeds: 3
n_timesteps: 4e5
n_evaluations: 8
eval_episodes: 10

demos:
  25 demos: {n_good: 25, n_useless: 0}
  5 demos + 20 random: {n_good: 5, n_useless: 20}

methods:
  SILfD: {algo: silfd}
  BC then PPO: {algo: bc_ppo}
