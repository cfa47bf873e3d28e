# lightning.pytorch==2.6.6
seed_everything: 0
ckpt_path: null
out: null
patience: null
format: 1
model:
  encoder:
    class_path: lightning_gnn.encoders.grand.encoder.GRAND
    init_args:
      variant: l
      time: 4.0
      hidden: 64
      heads: 4
      attention_dim: null
      dropout: 0.2
      input_dropout: 0.2
      norm: null
      solver:
        class_path: lightning_gnn.solvers.fixed.RK4
        init_args:
          step: 1.0
          allow_unstable: false
      gradient: direct
      max_evaluations: 5000
      score: dot
      normalizer: softmax
      normalize: rows
      self_loops: true
      learn_rate: false
      source: false
      detach_source: false
      augment: 0
      pagerank_neighbors: null
      pagerank_teleport: 0.15
      min_attention: null
      keep_edges: null
      select_time: false
  task:
    class_path: lightning_gnn.tasks.link.task.LinkTask
    init_args:
      scorer:
        class_path: lightning_gnn.tasks.link.scorers.mlp.MLPScorer
        init_args:
          hidden: 64
          layers: 1
          dropout: 0.0
      loss: bce
      negatives:
        class_path: lightning_gnn.tasks.link.negatives.degree.DegreeNegatives
        init_args:
          power: 0.75
      num_negatives: 1
      eval_negatives:
        class_path: lightning_gnn.tasks.link.negatives.uniform.UniformNegatives
        init_args:
          keep_source: true
          filtered: true
      num_eval_negatives: 1
      negatives_file: null
      rank_against: null
      hits_at: null
      recall_at: null
      both_ends: null
      split: auto
      fractions: null
      split_seed: 0
      relation: null
      reverse_relations: null
      directed: null
      self_links: null
      hide_targets: true
      region_share: null
      val_messages: false
  lr: 0.01
  weight_decay: 0.0
  optimizer: adam
  optimizer_args: null
  scheduler: null
  scheduler_args: null
  monitor: null
  pretrained: null
  freeze: false
  diagnostics: true
data:
  dataset:
    class_path: lightning_gnn.datasets.synthetic.SyntheticDataset
    init_args:
      kind: block
      nodes: 2000
      degree: 10.0
      features: 32
      classes: 5
      homophily: 0.7
      signal: 1.5
      exponent: 2.5
      seed: 0
  sampler:
    class_path: lightning_gnn.samplers.neighbor.NeighborSampler
    init_args:
      fanouts: null
      batch_size: 512
      replace: false
      weighted: false
      importance: false
      backend: native
  add_reverse_edges: false
  num_workers: null
  seed: null
  evaluation: auto
  memory_limit: null
  spill_dir: null
  featureless: null
  transforms:
  - class_path: lightning_gnn.transforms.encodings.LaplacianEncoding
    init_args:
      columns: 8
trainer:
  accelerator: auto
  strategy: auto
  devices: auto
  num_nodes: 1
  precision: null
  logger: false
  callbacks:
  - class_path: lightning_gnn.training.PredictionWriter
    init_args:
      path: out.csv
      embeddings: false
  fast_dev_run: false
  max_epochs: null
  min_epochs: null
  max_steps: -1
  min_steps: null
  max_time: null
  limit_train_batches: null
  limit_val_batches: null
  limit_test_batches: null
  limit_predict_batches: null
  overfit_batches: 0.0
  val_check_interval: null
  check_val_every_n_epoch: 1
  num_sanity_val_steps: 0
  log_every_n_steps: null
  enable_checkpointing: null
  enable_progress_bar: null
  enable_model_summary: false
  accumulate_grad_batches: 1
  gradient_clip_val: null
  gradient_clip_algorithm: null
  deterministic: null
  benchmark: null
  inference_mode: true
  use_distributed_sampler: true
  profiler: null
  detect_anomaly: false
  barebones: false
  plugins: null
  sync_batchnorm: false
  reload_dataloaders_every_n_epochs: 0
  default_root_dir: null
  enable_autolog_hparams: true
  model_registry: null
