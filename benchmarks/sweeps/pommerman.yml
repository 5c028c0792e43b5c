# Figure 2b of the SILfD paper. About 25 core-minutes. The learning rates come from benchmarks/tune_sweeps.py.
# Evaluation has a seed of its own, so its boards are unseen. The results' success_rate is the share of games won.
# BC and the Decision Transformer are given the action masks when evaluated; the other methods take none.
# Methods that do not start from a clone have an entropy bonus, to explore with.
envs: [SILfD/Pommerman-v0]
seeds: 3
n_timesteps: 1e6
n_evaluations: 8
eval_episodes: 200
eval_envs: 100

demos:
  300 demos: {n_good: 300}

methods:
  SILfD:
    <<: &updates {batch_size: 512, n_epochs: 4, learning_rate: lin_5e-4} # as the others have in zoo_configs/
    algo: silfd
    eval_episodes: 500
  SILfD (paper): {<<: *updates, algo: silfd, preset: paper, ent_coef: 0.01}
  SILfIL: {<<: *updates, algo: silfil, eval_episodes: 500}
  SILfIL (paper): {<<: *updates, algo: silfil, preset: paper, ent_coef: 0.01, learning_rate: lin_1.5e-3}
  SIL: {algo: sil}
  BCSIL: {algo: bcsil}
  BC then PPO: {algo: bc_ppo, eval_episodes: 500}
  POfD: {algo: pofd}
  BC: {algo: bc, learning_rate: lin_1.5e-3, n_evaluations: 1}
  Decision Transformer: {algo: dt, learning_rate: lin_1.5e-3, n_timesteps: 1000, n_evaluations: 1}
  DQfD: {algo: dqfd, learning_rate: lin_1.5e-3, n_timesteps: 2e4, n_evaluations: 2}
