# Tasks that need memory, with the bare constructor and scripted demonstrations.
gym_packages: [minigrid]
zoo_defaults: false
seeds: 3
n_evaluations: 4
eval_episodes: 10
final_episodes: 100
eval_envs: 10
deterministic: true

envs:
  SILfD/Corridor10-v0: &corridor {n_timesteps: 1e4}
  SILfD/Corridor50-v0: *corridor
  SILfD/Corridor200-v0: *corridor
  MiniGrid-MemoryS9-v0:
    n_timesteps: 4e4
    env_wrapper: [minigrid.wrappers.ImgObsWrapper, demos.grids.Success]
    demos: {50 planned + 50 random: {function: demos.grids.planned_and_random}}
  Pendulum-v1:
    n_timesteps: 4e4
    env_wrapper: rl_zoo3.wrappers.MaskVelocityWrapper
    demos: {5 noisy + 20 random: {function: demos.scripted.without_velocity, n_good: 5, noise: 0.5, n_random: 20}}

methods:
  SILfD with memory: {algo: silfd, policy: MlpLstmPolicy}
  SILfD without memory: {algo: silfd}
  RecurrentPPO: {algo: ppo_lstm}
  SILfD with memory, five times as long: {algo: silfd, policy: MlpLstmPolicy, envs: {MiniGrid-MemoryS9-v0: {n_timesteps: 2e5}}}
