# SILfD's page: the bare constructor on Chain and classic control, from scripted demonstrations.
zoo_defaults: false
seeds: 5
n_evaluations: 5
eval_episodes: 10
final_episodes: 50
eval_envs: 10

envs:
  SILfD/Chain-v0:
    {n_timesteps: 8192, eval_episodes: 1, final_episodes: 1, demos: {n=0: {n_useless: 0}, n=9: {n_useless: 9}, n=99: {n_useless: 99}}}
  MountainCar-v0:
    n_timesteps: 1.5e5
    demos: {10 noisy + 10 random: {function: demos.scripted.mixed_demos, n_good: 10, noise: 0.25, n_random: 10}}
  Pendulum-v1: &diluted
    n_timesteps: 6e4
    demos: {5 noisy + 20 random: {function: demos.scripted.mixed_demos, n_good: 5, noise: 0.5, n_random: 20}}
  MountainCarContinuous-v0: *diluted
  CartPole-v1: # what useless demonstrations cost
    n_timesteps: 40960
    n_evaluations: 20
    demos: {20 random: {function: demos.scripted.scripted_demos, n_episodes: 20, noise: 1.0}}

methods:
  SILfD: {algo: silfd}
  SILfD on A2C: {algo: silfd, base: a2c, envs: SILfD/Chain-v0}
  # PPO with SILfD's network and scaling: it sees the demonstrations' statistics, and imitates nothing
  PPO: {algo: silfd, sil_kwargs: {warm_start_steps: 0, update_ratio: 0}, envs: [Pendulum-v1, MountainCarContinuous-v0, CartPole-v1]}
