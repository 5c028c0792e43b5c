# Figure 2a of the SILfD paper: final return against the number of useless demonstrations. About 15 core-minutes.
# The learning rates come from benchmarks/tune_sweeps.py.
envs: [SILfD/Chain-v0]
seeds: 5
n_timesteps: 6e4
n_evaluations: 10
eval_episodes: 1 # the task and the evaluation are deterministic

demos:
  n=0: {n_useless: 0}
  n=9: {n_useless: 9}
  n=99: {n_useless: 99}

methods:
  SILfD: {algo: silfd, <<: &ppo {n_envs: 8, n_steps: 256, batch_size: 256}}
  SILfD (paper): {algo: silfd, preset: paper, <<: *ppo}
  SILfIL: {algo: silfil, <<: *ppo}
  SILfIL (paper): {algo: silfil, preset: paper, <<: *ppo}
  SIL: {algo: sil, <<: *ppo}
  BCSIL: {algo: bcsil, <<: *ppo}
  BC then PPO: {algo: bc_ppo, learning_rate: 1e-3, <<: *ppo}
  POfD: {algo: pofd, <<: *ppo}
  BC: {algo: bc, n_timesteps: 2000}
  Decision Transformer: {algo: dt, n_timesteps: 300}
  DQfD: {algo: dqfd, n_timesteps: 4000}
