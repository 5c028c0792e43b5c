# Pommerman's 8x8 board. The results' success_rate is the share of games won.
gym_packages: benchmarks.baselines
envs: [SILfD/PommermanSmall-v0]
seeds: 3
n_timesteps: 1e6
n_evaluations: 1
eval_episodes: 100
final_episodes: 1000
eval_envs: 100

methods:
  Expert: {algo: script, n_timesteps: 1, env_wrapper: [benchmarks.baselines.Scripted: {script: expert}]}
  SILfD: {algo: silfd}
  BC then PPO: {algo: bc_ppo}
  BC: {algo: bc}
  PPO without demonstrations: {algo: sil, sil_kwargs: {update_ratio: 0}}
