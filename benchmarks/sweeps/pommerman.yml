# Figure 2b of the SILfD paper. About 4 core-hours.
# Evaluation has a seed of its own, so its boards are unseen. The results' success_rate is the share of games won.
# BC and the Decision Transformer are given the action masks when evaluated; the other methods take none.
envs: [SILfD/Pommerman-v0]
seeds: 3
n_timesteps: 5e6
n_evaluations: 10
eval_episodes: 100

demos:
  300 demos: {n_good: 300}

methods:
  SILfD: {algo: silfd}
  SILfD (paper): {algo: silfd, preset: paper}
  SILfIL: {algo: silfil}
  SILfIL (paper): {algo: silfil, preset: paper}
  SIL: {algo: sil}
  BCSIL: {algo: bcsil}
  BC then PPO: {algo: bc_ppo}
  POfD: {algo: pofd}
  BC: {algo: bc}
  Decision Transformer: {algo: dt}
  DQfD: {algo: dqfd, n_timesteps: 2e5}
