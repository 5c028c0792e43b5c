# SILfD's bare constructor, with one addition to the published algorithm taken away at a time.
gym_packages: [benchmarks.business]
zoo_defaults: false
seeds: 3
n_timesteps: 20480
n_evaluations: 1
eval_episodes: 1
final_episodes: 50
eval_envs: 50

envs:
  MountainCar-v0:
    demos: {10 noisy + 10 random: {function: demos.scripted.mixed_demos, n_good: 10, noise: 0.25, n_random: 10}}
  Pendulum-v1:
    demos: {5 noisy + 20 random: {function: demos.scripted.mixed_demos, n_good: 5, noise: 0.5, n_random: 20}}
  Business/Inventory-v0:
    demos: {inventory: {function: demos.operators.operator_log}}

methods:
  Default: {algo: silfd}
  No race: {algo: silfd, sil_kwargs: {race: false}}
  No SIL updates: {algo: silfd, sil_kwargs: {update_ratio: 0}}
  No warm start: {algo: silfd, sil_kwargs: {warm_start_steps: 0}}
  Neither warm start nor SIL updates: {algo: silfd, sil_kwargs: {warm_start_steps: 0, update_ratio: 0}}
  No fade: {algo: silfd, sil_kwargs: {fade: false}}
  No rollback: {algo: silfd, sil_kwargs: {rollback: false}}
  Fixed learning rate: {algo: silfd, sil_kwargs: {fit_to_task: false}}
  Plain likelihood: {algo: silfd, sil_kwargs: {clipped_likelihood: false}}
  Raw observations: {algo: silfd, sil_kwargs: {standardize_obs: false}}
  Raw values: {algo: silfd, sil_kwargs: {scale_values: false}}
  Raw actions: {algo: silfd, sil_kwargs: {scale_actions: false}}
