# SILfD's defaults, with one addition to the published algorithm taken away at a time.
zoo_defaults: false
hyperparams: {n_envs: 8, n_steps: 256, batch_size: 256}
seeds: 3
n_evaluations: 5
eval_episodes: 10
final_episodes: 50
eval_envs: 10

envs:
  SILfD/Chain-v0: {n_timesteps: 6e4, eval_episodes: 1, final_episodes: 1}
  MountainCar-v0:
    n_timesteps: 5e4
    demos: {10 noisy + 10 random: {function: demos.scripted.mixed_demos, n_good: 10, noise: 0.25, n_random: 10}}
  Pendulum-v1:
    n_timesteps: 3e4
    demos: {5 noisy + 20 random: {function: demos.scripted.mixed_demos, n_good: 5, noise: 0.5, n_random: 20}}
  SILfD/CheetahRunSparse-v0: {n_timesteps: 1.5e5, final_episodes: 10, demos: {5 demos + 20 random: {n_good: 5, n_useless: 20}}}

methods:
  Default: {algo: silfd}
  No warm start: {algo: silfd, sil_kwargs: {warm_start_steps: 0}}
  No fade: {algo: silfd, sil_kwargs: {fade: false}}
  Plain likelihood: {algo: silfd, sil_kwargs: {clipped_likelihood: false}}
  Raw observations: {algo: silfd, sil_kwargs: {standardize_obs: false}}
  Raw values: {algo: silfd, sil_kwargs: {scale_values: false}}
  No SIL updates: {algo: silfd, sil_kwargs: {update_ratio: 0}}
  Neither warm start nor SIL updates: {algo: silfd, sil_kwargs: {warm_start_steps: 0, update_ratio: 0}}
