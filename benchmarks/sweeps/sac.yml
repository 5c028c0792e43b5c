# Learning from few env steps: SILfD on SAC with the bare constructor, against RLPD and against SB3's SAC.
# --data is the folder of the Adroit demonstrations. Fetch needs mujoco==3.11.0, so run `--only fetch` in a venv of its own.
gym_packages: [gymnasium_robotics, benchmarks.baselines]
zoo_defaults: false
seeds: [0, 1, 2]
n_evaluations: 10
eval_episodes: 20
final_episodes: 100
eval_envs: 5
deterministic: true

envs:
  FetchPickAndPlace-v4: {n_timesteps: 5e4, demos: {fetch: {function: demos.fetch.noisy_demos}}}
  AdroitHandDoorSparse-v1: {n_timesteps: 2e5, demos: {door: adroit_door_human.npz}}
  AdroitHandPenSparse-v1: {n_timesteps: 2e5, demos: {pen: adroit_pen_human.npz}}
  Pendulum-v1: # what useless demonstrations cost
    n_timesteps: 5000
    eval_episodes: 10
    final_episodes: 10
    demos: {20 random: {function: demos.scripted.scripted_demos, n_episodes: 20, noise: 1.0}}
  # A fifth of the steps that control.yml gives the PPO base, and on hopper all of them
  SILfD/CheetahRunSparse-v0:
    <<: &control
      n_evaluations: 4
      eval_episodes: 5
      final_episodes: 30
      demos: {25 demos: {n_good: 25, n_useless: 0}, 5 demos + 20 random: {n_good: 5, n_useless: 20}}
    n_timesteps: 8e4
  SILfD/WalkerRunSparse-v0: {<<: *control, n_timesteps: 1.6e5}
  SILfD/HopperHopSparse-v0: {<<: *control, n_timesteps: 4e5}

methods:
  SILfD on SAC: {algo: silfd_sac}
  SILfD on SAC with hindsight: {algo: silfd_sac, replay_buffer_class: HerReplayBuffer, envs: FetchPickAndPlace-v4}
  # The published 20 updates a step would take many hours a seed. The authors leave the entropy out of the target on sparse tasks.
  RLPD:
    algo: rlpd
    backup_entropy: false
    envs:
      FetchPickAndPlace-v4: {n_timesteps: 1e5, gradient_steps: 4}
      AdroitHandDoorSparse-v1: &adroit {n_timesteps: 4e5, gradient_steps: 1}
      AdroitHandPenSparse-v1: *adroit
  SAC with the demonstrations:
    algo: sac_with_demos
    envs:
      FetchPickAndPlace-v4: {n_timesteps: 1e5, replay_buffer_class: HerReplayBuffer}
      AdroitHandDoorSparse-v1: {n_timesteps: 4e5}
      AdroitHandPenSparse-v1: {n_timesteps: 4e5}
  SAC: {algo: sac, policy: MlpPolicy, envs: Pendulum-v1}
