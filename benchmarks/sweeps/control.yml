# Figure 3 of the SILfD paper: sparse DeepMind Control. About 105 core-minutes.
# The on-policy methods have the same PPO settings: SILfD and SILfIL are given those that the others have in zoo_configs/.
# Cheetah's learning rates come from benchmarks/tune_sweeps.py. They do not carry over to walker, so the other tasks keep the usual ones.
# Those that do not standardise their inputs by the demonstrations get VecNormalize for it.
envs:
  SILfD/CartpoleSwingupSparse-v0: {n_timesteps: 2e5}
  SILfD/CheetahRunSparse-v0: {n_timesteps: 4e5}
  SILfD/WalkerRunSparse-v0: {n_timesteps: 8e5, eval_episodes: 30} # on these two, much depends on the starting pose
  SILfD/HopperHopSparse-v0: {n_timesteps: 4e5, eval_episodes: 30}
seeds: 3
n_evaluations: 5
eval_episodes: 10
eval_envs: 30

demos:
  25 demos: {n_good: 25, n_useless: 0}

methods:
  SILfD:
    <<: &updates {batch_size: 256, normalize: {norm_obs: false, norm_reward: true}}
    algo: silfd
    n_evaluations: 20
    envs: &fast_on_cheetah
      SILfD/CartpoleSwingupSparse-v0:
      SILfD/CheetahRunSparse-v0: {learning_rate: 1e-3}
      SILfD/WalkerRunSparse-v0:
      SILfD/HopperHopSparse-v0:
  SILfD (paper): {<<: *updates, algo: silfd, preset: paper, normalize: true}
  SILfIL: {<<: *updates, algo: silfil}
  SILfIL (paper): {<<: *updates, algo: silfil, preset: paper, normalize: true}
  SIL: {algo: sil}
  BCSIL: {algo: bcsil}
  BC then PPO: {algo: bc_ppo, n_evaluations: 20, envs: *fast_on_cheetah}
  POfD: {algo: pofd, envs: *fast_on_cheetah}
  BC: {algo: bc, n_evaluations: 1}
  Decision Transformer: {algo: dt, n_timesteps: 2000, n_evaluations: 1}
  DDPGfD: {algo: ddpgfd, n_timesteps: 2e4, n_evaluations: 2, tau: 0.03, policy_kwargs: {net_arch: [64, 64]}}
