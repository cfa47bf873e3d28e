format: 1
seed_everything: 0
patience: 5
trainer:
  accelerator: cpu
  max_epochs: 3
model:
  encoder:
    class_path: grand
    init_args:
      variant: l
      time: 4.0
      hidden: 8
      heads: 2
      attention_dim: null
      dropout: 0.2
      input_dropout: 0.2
      norm: null
      solver:
        class_path: series
        init_args:
          tolerance: 0.0001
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
    class_path: node
    init_args:
      kind: null
      split: auto
      split_index: null
      fractions: null
      train_per_class: null
      val_per_class: null
      split_seed: 0
      class_weights: null
      inductive: false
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
    class_path: synthetic
    init_args:
      kind: block
      nodes: 120
      degree: 10.0
      features: 8
      classes: 3
      homophily: 0.7
      signal: 1.5
      exponent: 2.5
      seed: 0
  sampler:
    class_path: neighbor
    init_args:
      fanouts:
      - 3
      - 2
      batch_size: 32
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
  transforms: null
