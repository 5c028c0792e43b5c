# Tasks of the kinds that users bring, with the bare constructor: one env, and no setting of the zoo's.
# --data is the folder of the Adroit demonstrations. Fetch needs mujoco==3.11.0, so run `--only fetch push` in a venv of its own.
gym_packages: [gymnasium_robotics, minigrid, benchmarks.business, benchmarks.baselines]
zoo_defaults: false
seeds: 3
n_evaluations: 5
eval_episodes: 20
final_episodes: 100
eval_envs: 10
deterministic: true

envs:
  AdroitHandPenSparse-v1: {n_timesteps: 5e5, demos: {pen: adroit_pen_human.npz}}
  AdroitHandDoorSparse-v1: {n_timesteps: 5e5, demos: {door: adroit_door_human.npz}}
  FetchPickAndPlace-v4: {n_timesteps: 3e5, demos: {fetch: &arm {function: demos.fetch.noisy_demos}}}
  # Returns are mostly luck, so every evaluation needs the same many episodes
  Business/Inventory-v0: &business {n_timesteps: 5e4, eval_episodes: 100, demos: {inventory: &log {function: demos.operators.operator_log}}}
  Business/Pricing-v0: {<<: *business, demos: {pricing: *log}}
  MiniGrid-DoorKey-8x8-v0:
    n_timesteps: 1e5
    env_wrapper: minigrid.wrappers.ImgObsWrapper
    demos: {doorkey: {function: demos.grids.planned_and_sloppy}}
  # Kept aside while the defaults were chosen
  FetchPush-v4: {n_timesteps: 3e5, demos: {push: *arm}}
  Business/Battery-v0: {<<: *business, demos: {battery: *log}}

methods:
  SILfD: {algo: silfd}
  SILfD without replay: {algo: silfd, sil_kwargs: {replay_ratio: 0}, envs: [AdroitHandPenSparse-v1, AdroitHandDoorSparse-v1]}
  BC then PPO: &cloning
    algo: bc_ppo
    envs:
      # SB3's rate undoes these clones. A tenth of it is near the rate at which SILfD settles on pen.
      AdroitHandPenSparse-v1: &slow {learning_rate: 3e-5}
      AdroitHandDoorSparse-v1: *slow
      FetchPickAndPlace-v4:
      Business/Inventory-v0:
      Business/Pricing-v0:
      MiniGrid-DoorKey-8x8-v0:
      FetchPush-v4:
      Business/Battery-v0:
  BC on the better half then PPO: {<<: *cloning, best_fraction: 0.5}
  Better operator:
    <<: &operator {algo: script, n_timesteps: 1, envs: [Business/Inventory-v0, Business/Pricing-v0, Business/Battery-v0]}
    env_wrapper: [benchmarks.baselines.Scripted: {script: better}]
  Worse operator: {<<: *operator, env_wrapper: [benchmarks.baselines.Scripted: {script: worse}]}
