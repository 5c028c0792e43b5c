# The other algorithms' pages: the bare constructor on small tasks, from scripted demonstrations.
gym_packages: benchmarks.baselines
zoo_defaults: false
seeds: 5
n_evaluations: 1
eval_episodes: 10
final_episodes: 50
eval_envs: 10

envs:
  SILfD/Chain-v0: {eval_episodes: 1, final_episodes: 1, demos: {n=0: {n_useless: 0}, n=9: {n_useless: 9}, n=99: {n_useless: 99}}}
  CartPole-v1: &clean {demos: {20 scripted: {function: demos.scripted.scripted_demos, n_episodes: 20}}}
  Pendulum-v1: *clean
  MountainCar-v0: &noisy {n_timesteps: 1e5, demos: {10 noisy: {function: demos.scripted.scripted_demos, n_episodes: 10, noise: 0.25}}}
  MountainCarContinuous-v0: {<<: *noisy, n_timesteps: 3e4, n_evaluations: 15}

methods:
  BC: {algo: bc, n_timesteps: 5000, envs: [CartPole-v1, Pendulum-v1]}
  Demonstrator:
    {algo: script, n_timesteps: 1, envs: [CartPole-v1, Pendulum-v1], env_wrapper: [benchmarks.baselines.Scripted: {script: controller}]}
  DT: {algo: dt, n_timesteps: 300, envs: SILfD/Chain-v0}
  POfD: {algo: pofd, envs: MountainCar-v0}
  BCSIL: {algo: bcsil, n_timesteps: 1e4, envs: SILfD/Chain-v0}
  SILfIL: {algo: silfil, envs: {SILfD/Chain-v0: {n_timesteps: 6e4}, MountainCar-v0: }}
  DQfD: {algo: dqfd, envs: {SILfD/Chain-v0: {n_timesteps: 1e4}, MountainCar-v0: }}
  DDPGfD: {algo: ddpgfd, envs: MountainCarContinuous-v0}
  # The zoo's settings for the mountain cars, with the learners' networks and batch sizes, and standardised inputs
  DQN:
    <<: &stock {zoo_defaults: true, policy_kwargs: {net_arch: [64, 64]}, normalize: {norm_reward: false}}
    envs: MountainCar-v0
    batch_size: 64
    gradient_steps: 4
  DDPG: {<<: *stock, batch_size: 128, envs: MountainCarContinuous-v0}
