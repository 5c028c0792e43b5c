# Figure 2 of the paper on suboptimal demonstrators: DDPG helped by REINFORCE teachers. About 30 core-minutes.
envs:
  InvertedPendulum-v5:
    n_timesteps: 6e3
    learning_rate: 3e-3 # from benchmarks/tune_sweeps.py. On the other two tasks this rate saturates the actor.
    demos: {teacher of return 100: {teachers: [InvertedPendulum-v5-return100-seed0]}}
  Hopper-v5:
    n_timesteps: 2e4
    learning_starts: 1000
    demos: {teacher of return 300: {teachers: [Hopper-v5-return300-seed0]}}
  HalfCheetah-v5:
    n_timesteps: 2e4
    learning_starts: 1000
    demos: {teacher of return 100: {teachers: [HalfCheetah-v5-return100-seed0]}}
seeds: 3
n_evaluations: 10
eval_episodes: 4
eval_envs: 4

hyperparams:
  policy_kwargs: {net_arch: [64, 64]}
  learning_rate: 1e-3
  batch_size: 128
  tau: 0.03 # with SB3's 0.005, no method learns much in runs this short
  gradient_steps: 1
  noise_type: ornstein-uhlenbeck
  noise_std: 0.2

methods:
  DDPG: {algo: ddpg}
  # DDPGfD without what that paper does not use, so that each method below differs from DDPG by one technique
  Prioritized replay, no demos:
    <<: &prioritized {algo: ddpgfd, n_step_weight: 0, l2_weight: 0, pretrain_steps: 0, standardize: false, scale_rewards: false}
    demos: null
  1. Exploration:
    <<: &uniform {<<: *prioritized, priority_alpha: 0, n_teacher_episodes: 0}
    teacher_prob: [0.5, 0, 0.5]
  2. Cloning loss: {<<: *uniform, bc_weight: [1, 0, 0.5], learning_rate: 1e-3}
  3. Joint replay: *prioritized
  3. Joint replay, teacher of return 300:
    <<: *prioritized
    envs: {InvertedPendulum-v5: {teachers: [InvertedPendulum-v5-return300-seed0]}}
  4. Separate buffer: {<<: *prioritized, demo_ratio: [0.5, 0], bc_weight: 1, q_filter: true, clone_teachers: false}
  5. Boosting by three teachers:
    <<: *uniform
    teacher_prob: [0.5, 0, 0.5]
    boosting: exploration
    envs:
      InvertedPendulum-v5:
        teachers: [InvertedPendulum-v5-return100-seed0, InvertedPendulum-v5-return100-seed1, InvertedPendulum-v5-return100-seed2]
      Hopper-v5:
        teachers: [Hopper-v5-return300-seed0, Hopper-v5-return300-seed1, Hopper-v5-return300-seed2]
      HalfCheetah-v5:
        teachers: [HalfCheetah-v5-return100-seed0, HalfCheetah-v5-return100-seed1, HalfCheetah-v5-return100-seed2]
